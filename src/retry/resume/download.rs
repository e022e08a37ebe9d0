//! The rest of a broken download, joined from as many responses as it takes.

use std::error::Error as _;
use std::iter::successors;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Method;
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};

use super::owner::Resend;
use super::range::Remainder;
use super::{RESTART_TIME, Source};
use crate::body::{Body, SizedStream};
use crate::call::{Call, Outgoing, RequestCopy, Resource, Resumption};
use crate::dependency::Dependency;
use crate::error::{Error, ErrorKind, Fault, Phase};
use crate::policy::Deadline;
use crate::report::{Report, StopReason};
use crate::retry::policy::Policy;
use crate::telemetry::{Cause, EventKind, Observer};
use crate::{clock, jitter};

pub(super) struct Download<B> {
    policy: Policy,
    dependency: Dependency,
    observer: Observer,
    deadline: Option<Instant>,
    request: RequestCopy<B>,
    resend: Resend<B>,
    source: Source,
    remainder: Remainder,
    attempts: u32,
    /// Bytes have arrived since the last request.
    progressed: bool,
    /// The latest request since the last byte, and the wait before it.
    stalled: Option<(Resumption, Duration)>,
}

/// A response body, and the number of bytes that it has yet to give.
type Part = (Body, u64);

impl<B: Send + 'static> Download<B> {
    pub(super) fn new(
        policy: &Policy,
        call: &Call,
        request: RequestCopy<B>,
        source: Source,
        remainder: Remainder,
        resend: Resend<B>,
    ) -> Self {
        Self {
            policy: policy.clone(),
            dependency: call.dependency.clone(),
            observer: call.observer.clone(),
            deadline: call.deadline,
            request,
            resend,
            source,
            remainder,
            attempts: call.attempts.count,
            progressed: false,
            stalled: None,
        }
    }

    /// The body that continues after the `bytes_read` of the first response. It sends nothing until
    /// it is polled.
    pub(super) fn rest(mut self, bytes_read: u64, broken: Error) -> Body {
        self.advance(bytes_read);
        // Never hint a size of zero: a proxy would stop polling, and miss the error.
        let bytes_left = Some(self.remainder.len()).filter(|left| *left > 0);
        let start = (Box::new(self), Err(broken));
        let frames = stream::try_unfold(start, |(mut this, part)| async move {
            let next = this.next_chunk(part).await?;
            Ok::<_, Error>(next.map(|(chunk, part)| (Frame::data(chunk), (this, Ok(part)))))
        });
        let frames = frames.fuse();
        Body::new(SizedStream { frames, bytes_left })
    }

    fn advance(&mut self, bytes: u64) {
        self.remainder.advance(bytes);
        if bytes > 0 {
            (self.progressed, self.stalled) = (true, None);
        }
    }

    async fn next_chunk(
        &mut self,
        mut part: Result<Part, Error>,
    ) -> Result<Option<(Bytes, Part)>, Error> {
        loop {
            let (mut body, left) = match part {
                Ok(part) => part,
                Err(broken) => Box::pin(self.resume(broken)).await?,
            };
            // Trailers are about one part, so they are left out.
            let chunk = (body.frame().await)
                .map(|frame| frame.map(|frame| frame.into_data().unwrap_or_default()));
            part = match chunk {
                Some(Ok(chunk)) if chunk.is_empty() => Ok((body, left)),
                Some(Ok(chunk)) => {
                    let length = chunk.len() as u64;
                    let Some(left) = left.checked_sub(length) else {
                        let broken = Error::new(Fault::BodyBroken);
                        return Err(self.give_up(broken, None, StopReason::NotRetryable));
                    };
                    self.advance(length);
                    return Ok(Some((chunk, (body, left))));
                }
                _ if self.remainder.len() == 0 => return Ok(None),
                Some(Err(broken)) => Err(broken),
                // A server may send less than it was asked for.
                None => Err(Error::new(Fault::BodyBroken)),
            };
        }
    }

    /// The next part, or else the error that ends the download.
    async fn resume(&mut self, broken: Error) -> Result<Part, Error> {
        if !(is_interruption(&broken) && self.remainder.can_be_asked_for()) {
            return Err(self.with_attempts(broken));
        }
        let (resumption, delay) = match self.schedule() {
            Ok(next) => next,
            Err(stop) => return Err(self.give_up(broken, None, stop)),
        };
        let Some(request) = self.request(&resumption) else {
            return Err(self.give_up(broken, None, StopReason::NotRetryable));
        };
        let cause = Cause::Error(broken.kind());
        (self.observer).emit(&self.dependency, EventKind::Retry { cause, delay });
        sleep(delay).await;

        let result = (self.resend)(request).await;
        let report = match &result {
            Ok(response) => Report::stored_in(response.extensions()),
            Err(error) => error.report_ref().clone(),
        };
        self.attempts = self.attempts.saturating_add(report.attempts);
        match result {
            Ok(response) if report.stop == StopReason::Succeeded => {
                let status = response.status();
                let is_same_source = report.member() == resumption.member()
                    && Resource::of(response.extensions()) == Some(self.source.resource);
                let length = self.remainder.continued_by(status, response.headers());
                match length.filter(|_| is_same_source) {
                    Some(length) => Ok((response.into_body(), length)),
                    None => {
                        let cause = Some(Cause::Status(status));
                        Err(self.give_up(broken, cause, StopReason::NotRetryable))
                    }
                }
            }
            // In the arms below, the resumption's own call has already emitted `GaveUp`.
            Err(mut error) if error.kind() == ErrorKind::Token => {
                // Return the token error, not the broken body's, since that is what the user must
                // fix.
                *error.report_mut() = broken.report_ref().clone();
                Err(self.stopped(error, report.stop))
            }
            _ => Err(self.stopped(broken, report.stop)),
        }
    }

    /// The next request, and the wait before it.
    fn schedule(&mut self) -> Result<(Resumption, Duration), StopReason> {
        let (now, rules) = (Instant::now(), &self.policy.rules);
        let first = Resumption {
            retries: 0,
            restarted_by: clock::after(now, RESTART_TIME),
            member: self.source.member.clone(),
        };
        let (mut resumption, last_delay) = self.stalled.take().unwrap_or((first, Duration::ZERO));
        if resumption.retries >= rules.max_retries {
            return Err(StopReason::RetriesExhausted);
        }
        resumption.retries += 1;
        let delay = (rules.backoff)
            .delay(resumption.retries, last_delay, jitter::draw())
            .ok_or(StopReason::RetriesExhausted)?;
        if (self.deadline).is_some_and(|deadline| clock::after(now, delay) >= deadline) {
            return Err(StopReason::Deadline);
        }
        // A request after progress repeats no work, so it takes nothing from the retry budget.
        let budget = self.policy.accounts.of(self.dependency.id(), now);
        if !(std::mem::take(&mut self.progressed) || budget.withdraw(1.0, now)) {
            return Err(StopReason::BudgetExhausted);
        }
        Ok(self.stalled.insert((resumption, delay)).clone())
    }

    fn request(&self, resumption: &Resumption) -> Option<Outgoing<B>> {
        let uri = self.dependency.uri().clone();
        let mut request = self.request.request_to(Method::GET, uri)?;
        self.remainder.ask(&mut request.head.headers)?;
        request.head.extensions.insert(resumption.clone());
        if let Some(deadline) = self.deadline {
            request.head.extensions.insert(Deadline::at(deadline));
        }
        Some(request)
    }

    fn give_up(&self, broken: Error, cause: Option<Cause>, reason: StopReason) -> Error {
        let kind = EventKind::GaveUp {
            cause: cause.unwrap_or(Cause::Error(broken.kind())),
            reason,
            attempts: self.attempts,
        };
        self.observer.emit(&self.dependency, kind);
        self.stopped(broken, reason)
    }

    fn stopped(&self, mut broken: Error, reason: StopReason) -> Error {
        broken.report_mut().stop = reason;
        self.with_attempts(broken)
    }

    fn with_attempts(&self, mut broken: Error) -> Error {
        let report = broken.report_mut();
        report.attempts = report.attempts.max(self.attempts);
        broken
    }
}

/// Whether the connection broke or went silent, and no stack below has tried to resume already.
fn is_interruption(error: &Error) -> bool {
    // A reqwest timeout was set by the caller, so it ends the download as a deadline does.
    #[cfg(feature = "reqwest")]
    if (error.source().and_then(|cause| cause.downcast_ref()))
        .is_some_and(|cause: &reqwest::Error| cause.is_timeout() && Error::find(cause).is_none())
    {
        return false;
    }
    let is_untried = successors(Some(error), |&error| Error::find(error.source()?))
        .all(|error| error.report_ref().stop == StopReason::RetryDisabled);
    is_untried && (error.fault() == Fault::BodyBroken || error.phase() == Some(Phase::Idle))
}
