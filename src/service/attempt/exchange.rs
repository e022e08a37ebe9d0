//! An attempt from when it is sent until its result has a verdict.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Response;
use http::request::Parts;
use tokio::time::Instant;
use tracing::Span;

use super::redirect::RedirectDetector;
use super::timer::Timer;
use crate::body::{BodyState, Progress, ResponseBody, Upload};
use crate::call::{
    self, AttemptClock, Attempts, Call, CallResult, Limits, Reached, Recycled, Resource,
    Resumption, Watch, WriteBelow, recycle_boxes_of, report_of,
};
use crate::classify::{Classifier, Health, ResponseView, Verdict};
use crate::error::{BoxError, Error, Fault, Phase};
use crate::report::{Report, StopReason};
use crate::telemetry::{self, EventKind};
use crate::{grpc, provider};

/// How long past the deadline a nested call is given to report the timeout itself.
const RECHECK: Duration = Duration::from_millis(10);

pub(crate) struct Exchange {
    before: Attempts,
    span: Option<Box<Span>>,
    detector: RedirectDetector,
    timer: Timer,
    sent: Instant,
    /// What the last poll found below.
    below: Reached,
    /// The request asks for the rest of a broken download.
    resumes: bool,
}

recycle_boxes_of!(Exchange);

pub(super) enum Answer<R> {
    Classified(CallResult<R>),
    NeedsBody(BoxFuture<'static, CallResult<R>>),
}

impl Exchange {
    /// Counts the attempt and prepares its request, unless it must not be sent.
    #[inline]
    pub(super) fn begin(
        call: &mut Call,
        head: &mut Parts,
        watches: bool,
    ) -> Result<Recycled<Self>, Error> {
        if call.deadline.is_some_and(|deadline| deadline <= call.now) {
            let error = Error::new(Fault::Expired);
            call.verdict = classifier(call).error(&error);
            return Err(error);
        }
        if call.delayed_until().is_some_and(|time| call.now < time) {
            call.verdict = Verdict::REFUSED;
            let why = "the server asked for a pause meanwhile";
            return Err(Error::new(Fault::RateLimited(why)));
        }
        // Counted before it is sent, so that an attempt that is cancelled still shows in the
        // report.
        let before = call.attempts;
        (call.attempts.count, call.attempts.processed) = (before.count.saturating_add(1), true);
        (call.was_sent, call.write_below) = (true, WriteBelow::None);
        let span = call.reports_attempts.as_ref().and_then(|hook| {
            let number = call.attempts.count;
            let kind = EventKind::Attempt { number };
            call.observer.emit_to(hook.as_ref(), &call.dependency, kind);
            telemetry::attempt_span(call, before.count)
        });
        if let Some(deadline) = call.deadline.filter(|_| call.request.grpc) {
            let timeout = grpc::encode_timeout(deadline - call.now);
            head.headers.insert(&grpc::TIMEOUT, timeout);
        }
        let resumes = Resumption::of(&head.extensions).is_some();
        let watch = match (watches, resumes) {
            (false, _) => Watch::Nothing,
            (true, true) => Watch::Everything,
            (true, false) => call.watch,
        };
        Ok(Recycled::vacant().fill(Self {
            before,
            span,
            detector: RedirectDetector::attach(head, watch, call.now),
            timer: Timer::default(),
            sent: call.now,
            below: Reached::default(),
            resumes,
        }))
    }

    /// Runs the inner service's `call`.
    #[inline(always)]
    pub(super) fn run<T>(&self, code: impl FnOnce() -> T) -> T {
        let _entered = self.span.as_deref().map(Span::enter);
        self.detector.run(code)
    }

    #[inline(always)]
    pub(super) fn poll<F, R, E>(
        &mut self,
        future: Pin<&mut F>,
        cx: &mut Context<'_>,
    ) -> Poll<Answer<R>>
    where
        F: Future<Output = Result<Response<R>, E>>,
        R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
        E: Into<BoxError>,
    {
        let (entered, earlier) = (self.span.as_deref().map(Span::enter), Reached::listen());
        let polled = self.detector.poll(cx, |cx| future.poll(cx));
        drop(entered);
        self.note(Reached::since(earlier));
        call::with(|call| {
            let error = match polled {
                Poll::Pending => {
                    call.write_below.mark_earlier();
                    Error::new(ready!(self.poll_expired(call, cx)))
                }
                Poll::Ready(Err(error)) => Error::from(error.into()),
                Poll::Ready(Ok(response))
                    if call.request.grpc
                        && grpc::reports_our_deadline(response.headers(), call.deadline) =>
                {
                    Error::new(self.clock(call).past_deadline(Instant::now(), false))
                }
                Poll::Ready(Ok(response)) => return Poll::Ready(self.answered(call, response)),
            };
            let mut result = Err(self.failed(call, error));
            settle(call, self.before, self.span.take(), &mut result);
            Poll::Ready(Answer::Classified(result))
        })
    }

    #[inline]
    fn note(&mut self, reached: Reached) {
        if !reached.has(Reached::QUEUE) {
            Reached::CLIENT.announce();
        }
        // A stack below has stopped timing the attempt, perhaps because its request was another
        // one, such as a token fetch. This call's limits start from now.
        if self.below.has(Reached::LIMITS) && !reached.has(Reached::LIMITS) {
            self.sent = Instant::now();
        }
        if self.below.has(Reached::LIMITS) != reached.has(Reached::LIMITS)
            || self.below.has(Reached::DEADLINE) != reached.has(Reached::DEADLINE)
        {
            self.timer.recycle();
        }
        if self.below.has(Reached::TOKEN) != reached.has(Reached::TOKEN) {
            self.sent = Instant::now();
            self.timer.recycle();
        }
        self.below = reached;
    }

    /// The limits that hold for the attempt, given whether a stack below has its own.
    #[inline(always)]
    fn limits(&self, call: &Call) -> Limits {
        match self.below.has(Reached::LIMITS) {
            false => call.limits,
            true if call.defers_limits => Limits::NONE,
            true => call.limits.without_defaults(),
        }
    }

    #[inline(always)]
    fn clock(&self, call: &Call) -> AttemptClock {
        AttemptClock {
            limits: match self.below.has(Reached::TOKEN) {
                true => Limits::NONE,
                false => self.limits(call),
            },
            call_started: call.first_started,
            deadline: call.deadline,
            deadline_is_policy: call.context.deadline_is_policy,
            sent: self.sent,
            bytes_in_memory: call.bytes_in_memory,
        }
    }

    /// Arms the timer only once the inner future is pending.
    fn poll_expired(&mut self, call: &Call, cx: &mut Context<'_>) -> Poll<Fault> {
        loop {
            let now = match self.timer.poll(cx) {
                None => self.sent,
                Some(Poll::Pending) => return Poll::Pending,
                Some(Poll::Ready(time)) => time,
            };
            let mut clock = self.clock(call);
            // A nested call with the same deadline should report the timeout, since only it knows
            // its attempts and its key.
            if self.below.has(Reached::DEADLINE) {
                clock.deadline = call.deadline.map(|deadline| deadline.max(now) + RECHECK);
            }
            match clock.check(now, call.upload.as_ref().map(Upload::progress)) {
                Err(fault) => return Poll::Ready(fault),
                Ok(None) => return Poll::Pending,
                Ok(Some(next)) => self.timer.arm(now, next),
            }
        }
    }

    #[inline(always)]
    fn answered<R>(&mut self, call: &mut Call, response: Response<R>) -> Answer<R>
    where
        R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        self.timer.recycle();
        let (grpc, idle) = (call.request.grpc, self.limits(call).idle);
        let idle = provider::idle_limit(idle, call.dependency.uri(), response.body());
        let is_timed = idle.is_some() || call.deadline.is_some();
        let state = if grpc || is_timed && !response.body().is_end_stream() {
            let awaits_status = grpc && grpc::awaits_status(&response);
            BodyState::new(grpc, awaits_status, idle, call.deadline, call.upload.take())
        } else {
            Recycled::NONE
        };
        let mut response = response.map(|body| ResponseBody::new(body, state));
        // Only an error status or a gRPC response can be read as "not processed", so only those
        // need to note an earlier request.
        let may_be_refusal = grpc || response.status().as_u16() >= 400;
        let follows_write = call.write_below == WriteBelow::Earlier;
        if may_be_refusal && (follows_write || self.detector.may_be_redirected(&response)) {
            Report::note_earlier_request(&mut response);
        }
        // A layer that copies requests may follow redirects. The download's first request was not
        // watched, so it may have ended at another resource.
        if self.resumes
            && (self.detector.may_be_redirected(&response) || self.detector.was_copied())
        {
            Resource::mark_unknown(&mut response);
        }
        // Reuse a pool's verdict: classifying again would wait for the start of the body again.
        let has_member =
            || (response.extensions().get::<Report>()).is_some_and(|it| it.member.is_some());
        if !(std::mem::take(&mut call.is_classified) && has_member()) {
            let view = ResponseView::of(&call.request, response.status(), response.headers());
            if classifier(call).look_ahead(&view).is_some() {
                if view.is_error() {
                    call.delay_other_attempt(view.default_verdict().delay);
                }
                return Answer::NeedsBody(self.classify_with_body(call, response));
            }
            call.verdict = classifier(call).response(&view);
        }
        let mut result = Ok(response);
        settle(call, self.before, self.span.take(), &mut result);
        Answer::Classified(result)
    }

    #[cold]
    fn classify_with_body<R>(
        &mut self,
        call: &Call,
        mut response: Response<ResponseBody<R>>,
    ) -> BoxFuture<'static, CallResult<R>>
    where
        R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let (before, span, deadline) = (self.before, self.span.take(), call.deadline);
        let (classifier, request) = (call.classifier.clone(), call.request.clone());
        Box::pin(async move {
            let classifier = classifier.as_deref().unwrap_or(Classifier::DEFAULT);
            let classifying = classifier.response_with_body(&request, &mut response, deadline);
            let verdict = classifying.await;
            let mut result = Ok(response);
            call::with(|call| {
                call.verdict = verdict;
                settle(call, before, span, &mut result);
            });
            result
        })
    }

    /// Corrects the error's fault with what is known about the attempt, and classifies it.
    #[cold]
    fn failed(&mut self, call: &mut Call, error: Error) -> Error {
        self.timer = Timer::default();
        let upload = call.upload.take();
        // A nested call has already checked its error against its own detector and the deadline.
        let is_ours = !self.below.has(Reached::DEADLINE);
        let mut error = match error.fault() {
            _ if matches!(
                upload.as_ref().map(Upload::progress),
                Some(Progress::Failed)
            ) =>
            {
                error.with_fault(upload.as_ref().map_or(Fault::UploadFailed, Upload::fault))
            }
            Fault::Cancelled if self.detector.was_dropped_whole() => {
                Error::new(Fault::Declined).with_source_of(error)
            }
            Fault::Declined
                if is_ours && error.is_go_away() && !self.detector.came_from_its_stream() =>
            {
                let mut error = error.with_fault(Fault::Cancelled);
                error.report_mut().processed = true;
                error
            }
            // At the deadline, the client's own `grpc-timeout` timer or the server's stream reset
            // can come before our timer.
            Fault::Interrupted
            | Fault::TimedOut {
                phase: Phase::Attempt,
                ..
            } if is_ours && grpc::is_due(call.deadline) => {
                error.with_fault(self.clock(call).past_deadline(Instant::now(), false))
            }
            _ => error,
        };
        // These can look written and still be unprocessed: `REFUSED_STREAM` comes after the write,
        // and a tonic `Channel` moves the request to another task before it connects.
        let may_be_written = call.request.grpc || error.fault() == Fault::Declined;
        let unsent = !error.may_have_been_processed();
        // An error that says "not sent" may be about a later request, such as a redirect's second
        // hop.
        if self.detector.saw_another_request()
            || call.write_below == WriteBelow::Earlier
            || (unsent && self.detector.was_written() && !may_be_written)
        {
            error.report_mut().follow_earlier_request();
        }
        call.verdict = classifier(call).error(&error);
        error
    }
}

/// Classifies an error that came before the request was sent.
#[cold]
pub(super) fn failed(error: Error) -> Error {
    call::with(|call| call.verdict = classifier(call).error(&error));
    error
}

#[inline(always)]
fn classifier(call: &Call) -> &Classifier {
    call.classifier.as_deref().unwrap_or(Classifier::DEFAULT)
}

/// Updates the call's attempts and verdict, using the report of a nested call if there is one.
#[inline(always)]
fn settle<R>(
    call: &mut Call,
    before: Attempts,
    span: Option<Box<Span>>,
    result: &mut CallResult<R>,
) {
    let (mut count, mut earlier) = (1, false);
    if let Some(report) = report_of(result) {
        (count, earlier) = (report.attempts, report.processed_earlier);
        // A fallback's response did not come from the server, so its status does not show whether
        // the request was processed.
        let processed = match report.stop {
            StopReason::FellBack => Some(report.processed),
            _ => earlier.then_some(true),
        };
        if let Some(processed) = processed {
            call.verdict = call.verdict.with_processed(processed);
        }
        // A layer below may know that what looks like a failure is throttling.
        call.verdict.backpressure = report.backpressure;
        if call.verdict.health == Health::Failure && report.backpressure.is_some() {
            call.verdict.health = Health::Throttled;
        }
    }
    call.attempts = match count {
        0 => before,
        _ => Attempts {
            count: before.count.saturating_add(count),
            processed: before.processed || call.verdict.processed,
            processed_before_last: before.processed || earlier,
        },
    };
    if let Some(span) = span {
        telemetry::end_span(*span, call, result);
    }
}
