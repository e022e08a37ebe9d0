//! The race between an attempt and its hedge.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::budget::Accounts;
use crate::call::{self, Call, CallResult, Outcome, OwnedCall, RequestCopy};
use crate::classify::{Health, Verdict};
use crate::clock;
use crate::error::BoxError;
use crate::service::Next;
use crate::state::shutdown;
use crate::telemetry::EventKind;

pub(super) struct Race<S, B, F, R> {
    service: S,
    copy: RequestCopy<B>,
    delay: Duration,
    /// Starts the hedge. `None` once it has fired.
    timer: Option<Pin<Box<Sleep>>>,
    hedge: Option<Pin<Box<F>>>,
    /// The hedge's own call, whose attempt count started at `attempts_before_hedge`.
    hedge_call: OwnedCall,
    attempts_before_hedge: u32,
    /// The first outcome, if it did not end the race, while its body is being buffered.
    early: Option<MaybeDone<BoxFuture<'static, Outcome<R>>>>,
    late: Option<Outcome<R>>,
}

impl<S, B, F, R> Race<S, B, F, R>
where
    S: Next<B, Future = F, Body = R>,
    F: Future<Output = CallResult<R>>,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    pub(super) fn new(call: &mut Call, service: S, copy: RequestCopy<B>, delay: Duration) -> Self {
        call.not_before = Some(Arc::default());
        call.visits.get_or_insert_default();
        let mut hedge_call = call.fork();
        hedge_call.attempts.count += 1;
        Self {
            service,
            copy,
            delay,
            timer: Some(Box::pin(sleep_until(clock::after(call.now, delay)))),
            hedge: None,
            attempts_before_hedge: hedge_call.attempts.count,
            hedge_call: OwnedCall::new(|| hedge_call),
            early: None,
            late: None,
        }
    }

    pub(super) fn poll(
        &mut self,
        mut first: Pin<&mut Option<F>>,
        budget: &Accounts,
        cx: &mut Context<'_>,
    ) -> Poll<CallResult<R>> {
        let outcome = ready!(self.poll_winner(first.as_mut(), budget, cx));
        first.set(None);
        self.hedge = None;
        let hedge = self.hedge_call.get().attempts;
        call::with(|call| {
            if hedge.count > self.attempts_before_hedge {
                // The attempts overlapped, so either may have been processed before the one that
                // answered.
                call.attempts.count += hedge.count - self.attempts_before_hedge;
                call.attempts.processed |= hedge.processed;
                call.attempts.processed_before_last = call.attempts.processed;
            }
            call.not_before = None;
            Poll::Ready(outcome.pass_up(call))
        })
    }

    /// A success wins at once, as does a final answer to a safe method. After any other outcome,
    /// the other attempt is awaited.
    fn poll_winner(
        &mut self,
        mut first: Pin<&mut Option<F>>,
        budget: &Accounts,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome<R>> {
        while let Poll::Ready(outcome) = self.poll_either(first.as_mut(), budget, cx) {
            if self.early.is_some() {
                self.late = Some(outcome);
                continue;
            }
            let call = self.hedge_call.get();
            let other_is_running = first.is_some() || self.hedge.is_some();
            // A write may get a 404 or 412 only because the other attempt has just succeeded.
            let is_final = is_answer(outcome.verdict) && call.request.method.is_safe();
            if !other_is_running || is_final || outcome.verdict.is_success() {
                return Poll::Ready(outcome);
            }
            call.delay_other_attempt(outcome.verdict.delay);
            self.early = Some(maybe_done(Box::pin(buffer_response(outcome))));
        }
        let Some(early) = &mut self.early else {
            return Poll::Pending;
        };
        ready!(Pin::new(&mut *early).poll(cx));
        match (self.late.take()).and_then(|late| Some((Pin::new(early).take_output()?, late))) {
            Some((early, late)) => Poll::Ready(better(early, late)),
            None => Poll::Pending,
        }
    }

    /// The next attempt to end. Meanwhile it starts the hedge when that is due.
    fn poll_either(
        &mut self,
        mut first: Pin<&mut Option<F>>,
        budget: &Accounts,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome<R>> {
        if let Some(Poll::Ready(result)) = first.as_mut().as_pin_mut().map(|first| first.poll(cx)) {
            first.set(None);
            return Poll::Ready(call::with(|call| Outcome::new(call, result)));
        }
        if let Some(timer) = &mut self.timer {
            ready!(timer.as_mut().poll(cx));
            self.timer = None;
            self.hedge = self.start_hedge(budget);
        }
        let Some(hedge) = &mut self.hedge else {
            return Poll::Pending;
        };
        let entered = self.hedge_call.enter();
        let result = ready!(hedge.as_mut().poll(cx));
        drop(entered);
        self.hedge = None;
        Poll::Ready(Outcome::new(self.hedge_call.get(), result))
    }

    fn start_hedge(&mut self, budget: &Accounts) -> Option<Pin<Box<F>>> {
        let call = self.hedge_call.get();
        call.now = Instant::now();
        // An upload that is still coming cannot be sent twice at once.
        let affordable = self.copy.body.is_shareable()
            && !shutdown::has_begun()
            && (budget.of(call.dependency.id(), call.now)).withdraw(1.0, call.now);
        let request = affordable.then(|| self.copy.request(call))??;
        call.emit(EventKind::Hedged { after: self.delay });
        let _entered = self.hedge_call.enter();
        Some(Box::pin(self.service.call(request)))
    }
}

fn is_answer(verdict: Verdict) -> bool {
    verdict.health == Health::Success && !verdict.retry
}

/// Buffers the response to free its concurrency slot, which the other attempt may be waiting for.
async fn buffer_response<R>(mut early: Outcome<R>) -> Outcome<R>
where
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    early.buffer_and_rewind::<()>(Instant::now(), None).await;
    early
}

fn better<R>(early: Outcome<R>, late: Outcome<R>) -> Outcome<R> {
    // Return the response with the longer delay, so that a retry layer above obeys it.
    let outranked = late.verdict.retry && early.verdict.delay > late.verdict.delay;
    if late.is_refusal() || outranked || (is_answer(early.verdict) && !late.verdict.is_success()) {
        early
    } else {
        late
    }
}
