//! Whether a failed attempt is retried, and what the caller gets if it is not.

use std::time::Duration;

use http::HeaderValue;
use tokio::time::Instant;

use super::plan::{Failure, Plan, RESTART_PAUSE, Rules};
use crate::budget::{Accounts, CallBudget};
use crate::call::{
    Call, CallResult, FailureScope, Outcome, RequestCopy, Resumption, cause_of, report_of,
};
use crate::error::{Fault, Phase};
use crate::report::StopReason;
use crate::state::shutdown;
use crate::telemetry::EventKind;
use crate::{clock, header, jitter};

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub(super) rules: Rules,
    pub(super) accounts: Accounts,
    pub(crate) replay_cap: usize,
    pub(super) resume_downloads: bool,
}

impl Policy {
    #[inline]
    pub(super) fn resumes_downloads(&self) -> bool {
        self.resume_downloads && self.rules.max_retries > 0
    }

    /// When to send the next attempt, or why not to.
    pub(super) fn schedule<B, R>(
        &self,
        call: &mut Call,
        outcome: &Outcome<R>,
        copy: Option<&RequestCopy<B>>,
        plan: &mut Plan,
        budget: &CallBudget,
    ) -> Result<Instant, StopReason> {
        worthwhile_and_safe(call, outcome)?;
        let copy = copy.ok_or(StopReason::RetryDisabled)?;
        if !copy.body.is_replayable() {
            return Err(StopReason::BodyNotReplayable);
        }
        let may_be_restarting =
            Resumption::of(&copy.extensions).is_some_and(Resumption::may_be_restarting);
        let scope = std::mem::take(&mut call.context.failure_scope);
        if scope == FailureScope::LongOutage && self.rules.max_retries > 0 && !may_be_restarting {
            return Err(StopReason::Refused);
        }
        let failure = Failure {
            server_delay: outcome.verdict.delay,
            grpc: call.request.grpc,
            turned_away: outcome
                .result
                .as_ref()
                .is_err_and(|error| matches!(error.fault(), Fault::Declined | Fault::Cancelled)),
            in_progress: outcome.verdict.in_progress,
            backpressure: outcome.verdict.backpressure,
            // A lone call is no batch, and may have a person waiting for it.
            awaits_recovery: may_be_restarting
                || (scope == FailureScope::HeldBatch
                    && !self.rules.is_count_chosen
                    && budget.other_calls() > 0),
        };
        call.now = Instant::now();
        let time_left = call
            .deadline
            .map_or(Duration::MAX, |deadline| deadline - call.now);
        let step = plan.next(&self.rules, &failure, time_left, jitter::draw())?;
        if shutdown::has_begun() {
            return Err(StopReason::ShuttingDown);
        }
        let affordable = match scope {
            // The open circuit decides whether this retry is sent.
            FailureScope::Outage | FailureScope::HeldBatch | FailureScope::LongOutage => true,
            _ if !step.costs_a_token => true,
            // Half of the budget is kept for the routes that work.
            FailureScope::Route => budget.withdraw(0.5, call.now),
            FailureScope::Call => budget.withdraw(1.0, call.now),
        };
        if !affordable {
            return Err(StopReason::BudgetExhausted);
        }
        call.emit(EventKind::Retry {
            cause: cause_of(&outcome.result),
            delay: step.wait,
        });
        Ok(clock::after(call.now, step.wait))
    }
}

/// When a resumption asks an open circuit or a failed token source again. The upstream has not
/// failed it, so this is not a retry.
pub(super) fn pause_resumption(call: &mut Call) -> Result<Instant, StopReason> {
    call.now = Instant::now();
    let wake = clock::after(call.now, RESTART_PAUSE);
    match call.deadline {
        Some(deadline) if deadline <= wake => Err(StopReason::Deadline),
        _ => Ok(wake),
    }
}

fn worthwhile_and_safe<R>(call: &Call, outcome: &Outcome<R>) -> Result<(), StopReason> {
    use StopReason::*;
    if outcome
        .result
        .as_ref()
        .is_err_and(|error| error.phase() == Some(Phase::Deadline))
    {
        return Err(Deadline);
    }
    let below = report_of(&outcome.result);
    match below.map(|report| report.stop) {
        // A retry layer below has had its turn; another loop here would multiply its attempts.
        Some(stop @ (RetriesExhausted | BudgetExhausted | DelayTooLong | Deadline | Refused)) => {
            Err(stop)
        }
        Some(ShuttingDown) => Err(ShuttingDown),
        _ if !outcome.verdict.retry => Err(NotRetryable),
        // Whoever sent the request can wait for itself.
        _ if call.proxied && outcome.verdict.asks_to_wait() => Err(RetryDisabled),
        _ if call.repeatable || call.request.keyed => Ok(()),
        // A key layer below would make a new key, and a server that asks for the request again
        // counts on seeing the old one.
        _ if outcome.verdict.processed && below.is_some_and(|report| report.key.is_some()) => {
            Err(NotSafeToRepeat)
        }
        _ if outcome.verdict.permits_repeat() => Ok(()),
        _ => Err(NotSafeToRepeat),
    }
}

pub(super) fn give_up<R>(
    call: &mut Call,
    mut outcome: Outcome<R>,
    reason: StopReason,
) -> CallResult<R> {
    forbid_client_retry(call, &mut outcome);
    call.stop = Some(reason);
    call.emit(EventKind::GaveUp {
        cause: cause_of(&outcome.result),
        reason,
        attempts: call.attempts.count,
    });
    outcome.pass_up(call)
}

/// Removes the server's request to retry a write that may have been processed. The server relies on
/// our key, or has not seen an earlier hop, so a proxy's own client would make the write twice.
fn forbid_client_retry<R>(call: &Call, outcome: &mut Outcome<R>) {
    let (keyed_below, earlier_below) = report_of(&outcome.result).map_or((false, false), |below| {
        (below.key.is_some(), below.processed_earlier)
    });
    let asks_for_retry =
        outcome.verdict.retry && (outcome.verdict.permits_repeat() || earlier_below);
    let keyed = call.request.keyed || keyed_below;
    let acted = earlier_below || (keyed && call.attempts.processed);
    if let Ok(response) = &mut outcome.result
        && asks_for_retry
        && acted
        && !call.repeatable
    {
        let headers = response.headers_mut();
        crate::provider::headers::remove_retry_rulings(headers);
        _ = headers.try_insert(header::SHOULD_RETRY, HeaderValue::from_static("false"));
    }
}
