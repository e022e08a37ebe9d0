//! The retry loop.

use std::time::Duration;

use http::HeaderValue;
use tokio::time::{Instant, sleep_until};

use super::plan::{Failure, Plan, Rules};

use crate::budget::{Accounts, CallBudget};
use crate::error::{Fault, Phase};
use crate::pipeline::{Call, FailureScope, Next, Outbound, Outcome, PackedHeaders, Spare, Stage};
use crate::report::StopReason;
use crate::telemetry::EventKind;
use crate::{clock, grpc, header, jitter};

#[derive(Clone, Debug)]
pub(crate) struct Retrier {
    pub(super) rules: Rules,
    pub(super) accounts: Accounts,
    pub(crate) replay_cap: usize,
}

impl Stage for Retrier {
    #[inline]
    async fn run<B: Send + 'static, N: Next<B>>(
        &self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
        next: &mut N,
    ) -> Outcome<N::Body> {
        let mut headers = PackedHeaders::new();
        let mut spare = Spare::of(call, request, self.replay_cap, &mut headers);
        let budget = self.accounts.of(call.dependency.id(), call.now).lending();
        call.context.retried = true;
        let outcome = next.send(call, request).await;
        if outcome.verdict.is_success() {
            budget.record_success();
            return outcome;
        }
        let mut plan = Plan::default();
        match (
            self.schedule(call, &outcome, spare.as_ref(), &mut plan, &budget),
            &mut spare,
        ) {
            (Ok(wake), Some(spare)) => {
                Box::pin(self.retry(call, spare, next, outcome, (plan, &budget), wake)).await
            }
            (stop, _) => give_up(
                call,
                outcome,
                stop.err().unwrap_or(StopReason::RetryDisabled),
            ),
        }
    }
}

impl Retrier {
    async fn retry<B: Send + 'static, N: Next<B>>(
        &self,
        call: &mut Call<'_>,
        spare: &mut Spare<'_, B>,
        next: &mut N,
        mut last: Outcome<N::Body>,
        (mut plan, budget): (Plan, &CallBudget<'_>),
        mut wake: Instant,
    ) -> Outcome<N::Body> {
        let stop = loop {
            if !last.set_aside(wake, Some(&mut spare.body)).await {
                break StopReason::BodyNotReplayable;
            }
            if wake > call.now {
                sleep_until(wake).await;
            }
            call.now = Instant::now();
            let Some(mut request) = spare.request(call) else {
                break StopReason::BodyNotReplayable;
            };
            if call.asked.grpc && plan.retries > 0 {
                request
                    .head_mut()
                    .headers
                    .insert(&grpc::PREVIOUS_ATTEMPTS, plan.retries.into());
            }
            call.context.is_retry = true;
            let outcome = next.send(call, &mut request).await;
            if outcome.is_refusal() {
                let expired = outcome
                    .result
                    .is_err_and(|error| error.fault() == Fault::Expired);
                break if expired {
                    StopReason::Deadline
                } else {
                    StopReason::Refused
                };
            }
            if outcome.verdict.is_success() {
                budget.record_recovery();
                call.emit(EventKind::Recovered {
                    attempts: call.tally.attempts,
                });
                return outcome;
            }
            last = outcome;
            match self.schedule(call, &last, Some(spare), &mut plan, budget) {
                Ok(time) => wake = time,
                Err(stop) => break stop,
            }
        };
        give_up(call, last, stop)
    }

    /// When to send the next attempt, or why not to.
    fn schedule<B, R>(
        &self,
        call: &mut Call<'_>,
        outcome: &Outcome<R>,
        spare: Option<&Spare<'_, B>>,
        plan: &mut Plan,
        budget: &CallBudget<'_>,
    ) -> Result<Instant, StopReason> {
        worthwhile_and_safe(call, outcome)?;
        if !spare.ok_or(StopReason::RetryDisabled)?.body.is_replayable() {
            return Err(StopReason::BodyNotReplayable);
        }
        let scope = std::mem::take(&mut call.context.failure_scope);
        if scope == FailureScope::LongOutage {
            return Err(StopReason::Refused);
        }
        let failure = Failure {
            server_delay: outcome.verdict.delay,
            grpc: call.asked.grpc,
            turned_away: outcome
                .result
                .as_ref()
                .is_err_and(|error| matches!(error.fault(), Fault::Declined | Fault::Cancelled)),
            in_progress: outcome.verdict.in_progress,
            paced: outcome.paced(),
        };
        call.now = Instant::now();
        let time_left = call
            .deadline
            .map_or(Duration::MAX, |deadline| deadline - call.now);
        let step = plan.next(&self.rules, &failure, time_left, jitter::draw())?;
        let affordable = match scope {
            // The open circuit decides whether this retry is sent.
            FailureScope::Outage | FailureScope::LongOutage => true,
            _ if !step.costs_a_token => true,
            // Half of the budget is kept for the routes that work.
            FailureScope::Route => budget.withdraw(0.5, call.now),
            FailureScope::Call => budget.withdraw(1.0, call.now),
        };
        if !affordable {
            return Err(StopReason::BudgetExhausted);
        }
        call.emit(EventKind::Retry {
            cause: outcome.cause(),
            delay: step.wait,
        });
        Ok(clock::after(call.now, step.wait))
    }
}

fn worthwhile_and_safe<R>(call: &Call<'_>, outcome: &Outcome<R>) -> Result<(), StopReason> {
    use StopReason::*;
    if outcome
        .result
        .as_ref()
        .is_err_and(|error| error.phase() == Some(Phase::Deadline))
    {
        return Err(Deadline);
    }
    let below = outcome.report_from_below();
    match below.map(|report| report.stop) {
        // A retry layer below has had its turn; another loop here would multiply its attempts.
        Some(stop @ (RetriesExhausted | BudgetExhausted | DelayTooLong | Deadline | Refused)) => {
            Err(stop)
        }
        _ if !outcome.verdict.retry => Err(NotRetryable),
        // Whoever sent the request can wait for itself.
        _ if call.proxied && outcome.verdict.asks_to_wait() => Err(RetryDisabled),
        _ if call.repeatable || call.asked.keyed => Ok(()),
        // A key layer below would make a new key, and a server that asks for the request again
        // counts on seeing the old one.
        _ if outcome.verdict.processed && below.is_some_and(|report| report.key.is_some()) => {
            Err(NotSafeToRepeat)
        }
        _ if outcome.verdict.permits_repeat() => Ok(()),
        _ => Err(NotSafeToRepeat),
    }
}

fn give_up<R>(call: &mut Call<'_>, mut outcome: Outcome<R>, reason: StopReason) -> Outcome<R> {
    withdraw_invitation(call, &mut outcome);
    call.stop = Some(reason);
    call.emit(EventKind::GaveUp {
        cause: outcome.cause(),
        reason,
        attempts: call.tally.attempts,
    });
    outcome
}

/// A server that asks for a write again counts on our key, or knows nothing of an earlier hop.
/// A proxy that passed that on would have its own client make the write twice.
fn withdraw_invitation<R>(call: &Call<'_>, outcome: &mut Outcome<R>) {
    let (keyed_below, earlier_below) =
        outcome.report_from_below().map_or((false, false), |below| {
            (below.key.is_some(), below.processed_earlier)
        });
    let invites = outcome.verdict.retry && (outcome.verdict.permits_repeat() || earlier_below);
    let keyed = call.asked.keyed || keyed_below;
    let acted = earlier_below || (keyed && call.tally.processed);
    if let Ok(response) = &mut outcome.result
        && invites
        && acted
        && !call.repeatable
    {
        let headers = response.headers_mut();
        headers.remove(header::STRIPE_SHOULD_RETRY);
        _ = headers.try_insert(header::SHOULD_RETRY, HeaderValue::from_static("false"));
    }
}
