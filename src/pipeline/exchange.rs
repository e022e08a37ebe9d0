//! Calls the inner service, under the call's one timer.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use http::Response;
use tokio::task::coop::has_budget_remaining;
use tokio::time::Instant;
use tracing::Span;

use super::call::Call;
use super::context::Reached;
use super::inner::Inner;
use super::limits::{AttemptClock, Limits};
use super::redirect::RedirectDetector;
use super::request::Outbound;
use super::timer::Timer;
use crate::body::{Progress, ResponseBody, Upload};
use crate::error::{Error, Fault, Phase};
use crate::grpc;
use crate::report::Report;

/// Sends the request on a ready service and waits for the response head.
#[inline]
pub(super) async fn exchange<B, S: Inner<B>>(
    service: &mut S,
    call: &mut Call<'_>,
    request: &mut Outbound<B>,
    span: &Span,
) -> Result<Box<Response<ResponseBody<S::Body>>>, Error> {
    let bytes_in_memory = request.body().len_in_memory();
    let mut clock = AttemptClock {
        limits: call.limits,
        call_started: call.started,
        deadline: call.deadline,
        deadline_is_policy: call.context.deadline_is_policy,
        sent: call.now,
        bytes_in_memory: bytes_in_memory.unwrap_or(0),
    };
    let mut upload = None;
    let mut detector = RedirectDetector::attach(request.head_mut(), call.watch);
    let mut future = pin!({
        let _entered = span.enter();
        if let Some(deadline) = call.deadline.filter(|_| call.asked.grpc) {
            let timeout = grpc::encode_timeout(deadline - call.now);
            request.head_mut().headers.insert(&grpc::TIMEOUT, timeout);
        }
        detector.run(|| service.call(request.send(&mut upload)))
    });
    let mut timer = Timer::new(call.timers);
    let (mut overdue, mut nested) = (false, false);
    poll_fn(|cx| {
        loop {
            let _entered = span.enter();
            let poll = || detector.poll(|| future.as_mut().poll(cx));
            let (polled, reached) = Reached::by(|| call.context.scope(poll));
            if !reached.has(Reached::QUEUE) {
                Reached::CLIENT.announce();
            }
            let timed_below = reached.has(Reached::LIMITS);
            if std::mem::replace(&mut nested, timed_below) != timed_below {
                clock.limits = limits_over(call, timed_below);
                // The stack below may have been making a call of its own before this one.
                if !timed_below {
                    clock.sent = Instant::now();
                    timer = Timer::new(call.timers);
                }
            }
            let error = match polled {
                Poll::Ready(Ok(response))
                    if call.asked.grpc
                        && grpc::echoes_the_deadline(response.headers(), call.deadline) =>
                {
                    Error::new(clock.past_deadline(Instant::now(), false))
                }
                Poll::Ready(Ok(response)) => {
                    let (idle, upload) = (clock.limits.idle.get(), upload.take());
                    let wrap = |body| {
                        ResponseBody::new(body, call.asked.grpc, idle, call.deadline, upload)
                    };
                    let mut response = Box::write(Box::new_uninit(), response.map(wrap));
                    if call.asked.grpc && grpc::owes_status(&response) {
                        response.body_mut().owe_status();
                    }
                    // A success says that the request was processed in any case.
                    let may_be_refusal = call.asked.grpc || response.status().as_u16() >= 400;
                    if may_be_refusal && detector.doubts(&response) {
                        Report::note_earlier_request(&mut response);
                    }
                    timer.hand_on();
                    return Poll::Ready(Ok(response));
                }
                Poll::Ready(Err(error)) => Error::from(error.into()),
                Poll::Pending => {
                    let fault = ready!(poll_expired(&clock, upload.as_ref(), &mut timer, cx));
                    // A separate layer below has the same deadline and knows more about the call, such
                    // as its attempts and its key. So the inner future gets one more look.
                    if !std::mem::replace(&mut overdue, true) {
                        timer.fall_behind();
                        if has_budget_remaining() {
                            continue;
                        }
                        cx.waker().wake_by_ref();
                        return Poll::Pending;
                    }
                    Error::new(fault)
                }
            };
            let error = refine(error, &clock, upload.as_ref());
            return Poll::Ready(Err(attribute(error, &detector, call.asked.grpc)));
        }
    })
    .await
}

/// The limits that hold for an attempt, given whether a stack below has its own.
fn limits_over(call: &Call<'_>, timed_below: bool) -> Limits {
    match timed_below {
        false => call.limits,
        true if call.limits_are_borrowed => Limits::NONE,
        true => call.limits.without_defaults(),
    }
}

/// Takes back an error's claim that nothing was sent, if it may be about another request.
#[cold]
fn attribute(mut error: Error, detector: &RedirectDetector, grpc: bool) -> Error {
    // A stream is refused after it is written, and a tonic channel connects on another task.
    let may_be_written = grpc || error.fault() == Fault::Declined;
    let unsent = !error.may_have_been_processed();
    if detector.saw_another_request() || (unsent && detector.was_written() && !may_be_written) {
        error.report_mut().follow_earlier_request();
    }
    error
}

/// Arms the timer only once the inner future is pending.
#[inline(always)]
fn poll_expired(
    clock: &AttemptClock,
    upload: Option<&Upload>,
    timer: &mut Timer<'_>,
    cx: &mut Context<'_>,
) -> Poll<Fault> {
    loop {
        let now = match timer.poll(cx) {
            None => clock.sent,
            Some(Poll::Pending) => return Poll::Pending,
            Some(Poll::Ready(time)) => time,
        };
        match clock.check(now, upload.map(Upload::progress)) {
            Err(fault) => return Poll::Ready(fault),
            Ok(None) => return Poll::Pending,
            Ok(Some(next)) => timer.arm(now, next),
        }
    }
}

/// Corrects the reading of an error with what we know about the attempt.
#[cold]
fn refine(error: Error, clock: &AttemptClock, upload: Option<&Upload>) -> Error {
    let now = Instant::now();
    match error.fault() {
        _ if matches!(upload.map(Upload::progress), Some(Progress::Failed)) => {
            error.with_fault(Fault::UploadFailed)
        }
        // The client below keeps its own timer for `grpc-timeout`, and the server resets the stream.
        Fault::Interrupted
        | Fault::TimedOut {
            phase: Phase::Attempt,
            ..
        } if grpc::is_due(clock.deadline) => error.with_fault(clock.past_deadline(now, false)),
        _ => error,
    }
}
