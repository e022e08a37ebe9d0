//! The retry loop.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use pin_project::pin_project;
use tokio::time::{Instant, sleep_until};
use tower_service::Service;

use super::plan::Plan;
use super::policy::{give_up, pause_resumption};
use super::resume::{self, Owner};
use crate::budget::CallBudget;
use crate::call::{self, Call, CallResult, Outcome, Outgoing, RequestCopy, Resumption};
use crate::error::{BoxError, Fault};
use crate::grpc;
use crate::report::StopReason;
use crate::service::{Next, always_ready};
use crate::state::shutdown;
use crate::telemetry::EventKind;

#[derive(Clone)]
pub(crate) struct RetryService<P, S> {
    pub(crate) policy: P,
    pub(crate) inner: S,
}

impl<P, S, B> Service<Outgoing<B>> for RetryService<P, S>
where
    P: Owner<S, B>,
    S: Next<B>,
    B: Send + 'static,
{
    always_ready!(S::Body);
    type Future = RetryFuture<P, S, B, S::Future, S::Body>;

    #[inline(always)]
    fn call(&mut self, request: Outgoing<B>) -> Self::Future {
        let (copy, budget) = call::with(|call| {
            call.context.retried = true;
            call.reports_attempts = Some(call.observer.hook().cloned());
            call.timer.start(&call.dependency, call.started);
            call.replay_cap = self.policy.replay_cap;
            let budget = self.policy.accounts.of(call.dependency.id(), call.now);
            (
                RequestCopy::of(call, &request, call.replay_cap),
                budget.lending(),
            )
        });
        let retries = Retries {
            policy: self.policy.clone(),
            service: self.inner.clone(),
            copy,
            budget,
            failed: None,
        };
        RetryFuture {
            attempt: Some(self.inner.call(request)),
            retries,
        }
    }
}

#[pin_project]
pub(crate) struct RetryFuture<P, S, B, F, R> {
    /// `None` between attempts.
    #[pin]
    attempt: Option<F>,
    retries: Retries<P, S, B, R>,
}

struct Retries<P, S, B, R> {
    policy: P,
    service: S,
    /// `None` if the request cannot be sent again, or while the backoff future owns the copy.
    copy: Option<RequestCopy<B>>,
    budget: CallBudget,
    failed: Option<Box<Failed<B, R>>>,
}

/// State that is allocated only once an attempt has failed.
struct Failed<B, R> {
    plan: Plan,
    /// The caller gets this if the next attempt is never sent.
    last: Option<Outcome<R>>,
    backoff: Option<Backoff<B, R>>,
}

/// The wait before a retry. It returns the last outcome, and the copy of the request if that can
/// still be sent.
type Backoff<B, R> = BoxFuture<'static, (Outcome<R>, Option<RequestCopy<B>>)>;

impl<P, S, B, F, R> Future for RetryFuture<P, S, B, F, R>
where
    P: Owner<S, B>,
    S: Next<B, Future = F, Body = R>,
    B: Send + 'static,
    F: Future<Output = CallResult<R>>,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Output = CallResult<R>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<CallResult<R>> {
        let mut this = self.project();
        loop {
            if let Some(attempt) = this.attempt.as_mut().as_pin_mut() {
                let mut result = ready!(attempt.poll(cx));
                let succeeded = call::with(|call| this.retries.accept(call, &mut result));
                if succeeded && this.retries.failed.is_none() {
                    this.retries.budget.record_success();
                    return Poll::Ready(result);
                }
                this.attempt.set(None);
                if let ControlFlow::Break(result) =
                    call::with(|call| this.retries.judge(call, result))
                {
                    return Poll::Ready(result);
                }
            }
            if let ControlFlow::Break(result) =
                ready!(this.retries.poll_retry(this.attempt.as_mut(), cx))
            {
                return Poll::Ready(result);
            }
        }
    }
}

impl<P, S, B, R> Retries<P, S, B, R>
where
    P: Owner<S, B>,
    S: Next<B, Body = R>,
    B: Send + 'static,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    /// Whether the attempt succeeded. If so, a download is given the means to resume.
    #[inline(always)]
    fn accept(&mut self, call: &Call, result: &mut CallResult<R>) -> bool {
        let succeeded = call.verdict.is_success();
        if succeeded {
            resume::prepare(&self.policy, &self.service, call, &mut self.copy, result);
        }
        succeeded
    }

    /// Ends the call with this result or the one before, or else starts the backoff.
    #[cold]
    fn judge(&mut self, call: &mut Call, result: CallResult<R>) -> ControlFlow<CallResult<R>> {
        let outcome = Outcome::new(call, result);
        let resumption = (self.copy.as_ref()).and_then(|copy| Resumption::of(&copy.extensions));
        let (mut plan, last) = match self.failed.take() {
            Some(failed) => (failed.plan, failed.last),
            None => (
                Plan::having_used(resumption.map_or(0, |it| it.retries)),
                None,
            ),
        };
        let waits_out = resumption.is_some_and(|it| it.should_wait_out(&outcome, last.is_none()));
        if let Some(last) = last.filter(|_| outcome.is_refusal() && !waits_out) {
            let stop = match outcome.result {
                Err(error) if error.fault() == Fault::Expired => StopReason::Deadline,
                Err(error) if error.fault() == Fault::ShuttingDown => StopReason::ShuttingDown,
                _ => StopReason::Refused,
            };
            return ControlFlow::Break(give_up(call, last, stop));
        }
        if outcome.verdict.is_success() {
            self.budget.record_recovery();
            let attempts = call.attempts.count;
            call.emit(EventKind::Recovered { attempts });
            return ControlFlow::Break(outcome.pass_up(call));
        }
        let copy = self.copy.take();
        let wake = match waits_out {
            true => pause_resumption(call),
            false => (self.policy).schedule(call, &outcome, copy.as_ref(), &mut plan, &self.budget),
        };
        match wake.and_then(|wake| Ok((wake, copy.ok_or(StopReason::RetryDisabled)?))) {
            Ok((wake, copy)) => {
                self.failed = Some(Box::new(Failed {
                    plan,
                    last: None,
                    backoff: Some(Box::pin(back_off(outcome, copy, call.now, wake))),
                }));
                ControlFlow::Continue(())
            }
            Err(stop) => ControlFlow::Break(give_up(call, outcome, stop)),
        }
    }

    /// Starts the next attempt once the backoff is over.
    #[cold]
    fn poll_retry(
        &mut self,
        mut attempt: Pin<&mut Option<S::Future>>,
        cx: &mut Context<'_>,
    ) -> Poll<ControlFlow<CallResult<R>>> {
        let failed = self.failed.as_mut().expect("polled after completion");
        let backoff = failed.backoff.as_mut().expect("polled after completion");
        let last;
        (last, self.copy) = ready!(backoff.as_mut().poll(cx));
        failed.backoff = None;
        if shutdown::has_begun() {
            let result = call::with(|call| give_up(call, last, StopReason::ShuttingDown));
            return Poll::Ready(ControlFlow::Break(result));
        }
        let request = call::with(|call| {
            (call.now, call.context.is_retry) = (Instant::now(), true);
            let mut request = self.copy.as_ref()?.request(call)?;
            if call.request.grpc && failed.plan.retries > 0 {
                let earlier = failed.plan.retries.into();
                request
                    .head
                    .headers
                    .insert(&grpc::PREVIOUS_ATTEMPTS, earlier);
            }
            Some(request)
        });
        let Some(request) = request else {
            let result = call::with(|call| give_up(call, last, StopReason::BodyNotReplayable));
            return Poll::Ready(ControlFlow::Break(result));
        };
        failed.last = Some(last);
        attempt.set(Some(self.service.call(request)));
        Poll::Ready(ControlFlow::Continue(()))
    }
}

async fn back_off<B, R>(
    mut last: Outcome<R>,
    mut copy: RequestCopy<B>,
    now: Instant,
    wake: Instant,
) -> (Outcome<R>, Option<RequestCopy<B>>)
where
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    if !last.buffer_and_rewind(wake, Some(&mut copy.body)).await {
        return (last, None);
    }
    if wake > now {
        shutdown::cut_short(sleep_until(wake)).await;
    }
    (last, Some(copy))
}
