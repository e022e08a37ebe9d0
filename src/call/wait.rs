//! A call's wait in a limiter's queue.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::context::WaitKind;
use super::current::{try_with, with};
use super::{Call, CallResult};
use crate::error::{Error, Phase};
use crate::service::is_held;
use crate::state::{Limiter, QueueLimits, Refusal, WaitQueue};
use crate::telemetry::EventKind;

/// Passes the current call through a queue. Under overload, it waits only while there is time for an
/// answer before its deadline.
pub(crate) async fn wait_in<M: Limiter>(
    queue: &WaitQueue<M>,
    cost: &M::Cost,
    mut limits: QueueLimits,
    kind: WaitKind,
) -> Result<(), Refusal> {
    let is_cut_short = keep_time_for_answer(queue, &mut limits, kind);
    let refusal = match wait_within(queue, cost, limits, kind).await {
        Err(refusal) if is_cut_short && !refusal.queue_full && refusal.wait != Duration::MAX => {
            refusal
        }
        result => return result,
    };
    // A batch would lose its next job at once too.
    if queue.deadlines(|known| known.refusals.should_delay(Instant::now(), refusal.wait))
        && let Some(deadline) = with(|call| call.deadline)
    {
        sleep_until(deadline).await;
    }
    Err(refusal)
}

/// Shortens `max_wait` to what the current call's deadline allows, and returns whether it did.
fn keep_time_for_answer<M: Limiter>(
    queue: &WaitQueue<M>,
    limits: &mut QueueLimits,
    kind: WaitKind,
) -> bool {
    let (deadline, waited) = with(|call| (call.deadline, call.context.waited.get(kind)));
    let Some(deadline) = deadline else {
        return false;
    };
    let now = Instant::now();
    let (left, busy_for) = (deadline - now, queue.busy_for(now));
    let spare = queue.deadlines(|known| {
        // As in CoDel, only a standing queue is overload. In one that drains, a call that may be
        // too late takes nobody's turn.
        let is_overloaded = busy_for > left / 2 || known.refusals.has_had_one_within(left, now);
        match is_overloaded && known.answer_time.is_known() {
            true => known.answer_time.spare(left),
            false => left,
        }
    });
    let allowed = limits.max_wait;
    limits.max_wait = allowed.min(waited.saturating_add(spare));
    limits.max_wait < allowed
}

/// Passes the current call through a queue, for as long as its deadline and its earlier waits of
/// this kind allow.
pub(crate) async fn wait_within<M: Limiter>(
    queue: &WaitQueue<M>,
    cost: &M::Cost,
    limits: QueueLimits,
    kind: WaitKind,
) -> Result<(), Refusal> {
    let now = Instant::now();
    let (priority, deadline, waited) = with(|call| {
        call.now = now;
        (call.priority, call.deadline, call.context.waited)
    });
    let limits = QueueLimits {
        max_wait: limits.max_wait.saturating_sub(waited.get(kind)),
        ..limits
    };
    let Some(place) = queue.enter(cost, priority, now, deadline, &limits)? else {
        return Ok(());
    };
    let _if_held = CountIfHeld { kind, since: now };
    record_wait(kind, now, place.wait().await?);
    Ok(())
}

/// Tells a queue how long an attempt that passed it took.
pub(crate) fn time_answer<M: Limiter, R>(
    queue: &WaitQueue<M>,
    call: &Call,
    result: &CallResult<R>,
) {
    let record = |took| queue.deadlines(|known| known.answer_time.record(took));
    let ran_out = |error: &Error| error.phase() == Some(Phase::Deadline);
    if call.verdict.is_success() {
        record(call.now.elapsed());
    } else if result.as_ref().is_err_and(ran_out) {
        // It needed longer than it had. Leaving it out would count only the quick answers.
        record(call.now.elapsed().saturating_mul(2));
    }
}

/// Records that the current call has waited in a queue and may now go on.
pub(crate) fn record_wait(kind: WaitKind, since: Instant, admitted: Instant) {
    with(|call| {
        let waited = admitted - since;
        call.context.waited.add(kind, waited);
        call.emit(EventKind::Queued { waited });
        (call.now, call.queued) = (admitted, true);
    });
}

/// Counts a wait that is dropped because the attempt is [held](is_held), since it will queue again.
/// After any other drop the call is over, and the current call may be a different one.
struct CountIfHeld {
    kind: WaitKind,
    since: Instant,
}

impl Drop for CountIfHeld {
    fn drop(&mut self) {
        if is_held() {
            try_with(|call| {
                call.map(|call| call.context.waited.add(self.kind, self.since.elapsed()))
            });
        }
    }
}
