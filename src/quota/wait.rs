//! A call's wait for its turn under a server's quota.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::time::{Instant, sleep_until};

use super::consumer::Consumer;
use super::pacer::{LONGEST_PAUSE, Pacer};
use super::partition::Partition;
use crate::call::{self, Call, WaitKind, record_wait, wait_within};
use crate::clock;
use crate::state::{AnswerTime, QueueLimits, Refusal};

/// How an attempt got past the quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    /// It had its turn at this time, or needed none. That may not hold after a wait in another queue.
    Taken(Instant),
    /// It got none in time, and is sent because the server may well accept it.
    Missed,
}

impl Turn {
    /// The turn once it is known to hold at `now`.
    pub(super) fn renewed(self, now: Instant) -> Self {
        match self {
            Self::Taken(_) => Self::Taken(now),
            Self::Missed => self,
        }
    }
}

/// Waits in the call's partition, for as long as it belongs to one.
pub(super) async fn wait_for_turn(
    consumer: &Consumer,
    limits: QueueLimits,
) -> Result<Turn, Refusal> {
    let Some(partition) = call::with(|call| consumer.partition(call)) else {
        return Ok(taken());
    };
    let since = Instant::now();
    (partition.queue).update(|pacer| pacer.consider_trial(pacer.clock(since)));
    let turn = pin!(wait_in_time(consumer, &partition, limits, since));
    let freed = pin!(async {
        loop {
            let narrowed = partition.narrowed.notified();
            if call::with(|call| consumer.partition(call)).is_none() {
                break;
            }
            narrowed.await;
        }
    });
    if let Either::Right((result, _)) = select(freed, turn).await {
        return result;
    }
    record_wait(WaitKind::Rate, since, Instant::now());
    Ok(taken())
}

fn taken() -> Turn {
    Turn::Taken(call::with(|call| call.now))
}

/// Waits for a turn that leaves time for the answer before the deadline.
async fn wait_in_time(
    consumer: &Consumer,
    partition: &Partition,
    limits: QueueLimits,
    since: Instant,
) -> Result<Turn, Refusal> {
    let queue = &partition.queue;
    let (deadline, waited) =
        call::with(|call| (call.deadline, call.context.waited.get(WaitKind::Rate)));
    let spare = match (deadline, queue.answer_time()) {
        (None, _) => Duration::MAX,
        (Some(at), Some(answers)) => answers.spare(at - since),
        (Some(at), None) => AnswerTime::spare_if_unknown(at - since),
    };
    let allowed = limits.max_wait.saturating_sub(waited);
    let is_cut_short = spare < allowed;
    let last_chance = clock::after(since, spare.min(allowed));
    let (mut asked, mut refuses_early) = (since, true);
    loop {
        let waited = call::with(|call| call.context.waited.get(WaitKind::Rate));
        let limits = QueueLimits {
            max_wait: waited + (last_chance - asked),
            refuses_early,
            ..limits
        };
        let refusal = match wait_within(queue, &(), limits, WaitKind::Rate).await {
            Err(refusal) if refusal.queue_full => return Err(refusal),
            Err(refusal) => refusal,
            Ok(()) => return Ok(taken()),
        };
        let now = Instant::now();
        // A shorter `max_wait` is the user's wish for a refusal.
        let has_had_its_wait = is_cut_short || (now - since).as_secs_f64() >= LONGEST_PAUSE;
        let overflows = || queue.update(|pacer| pacer.sends_without_turn(pacer.clock(now)));
        let is_sent_anyway = call::with(|call| {
            awaits_first_attempt(call, now)
                && (consumer.may_be_counted_apart(call) || (has_had_its_wait && overflows()))
        });
        let is_from_batch = |pacer: &mut Pacer| {
            (is_cut_short || pacer.has_young_pause(pacer.clock(now)))
                && pacer.local_refusals.should_delay(now, refusal.wait)
        };
        if !is_sent_anyway && refuses_early && !queue.update(is_from_batch) {
            return Err(refusal);
        }
        if !is_sent_anyway && now >= last_chance {
            // Too late for a turn, but a batch would lose its next job at once too.
            sleep_until(deadline.filter(|_| is_cut_short).unwrap_or(now)).await;
            return Err(refusal);
        }
        if now > asked {
            record_wait(WaitKind::Rate, asked, now);
        }
        if is_sent_anyway {
            return Ok(Turn::Missed);
        }
        (asked, refuses_early) = (now, false);
    }
}

fn awaits_first_attempt(call: &Call, now: Instant) -> bool {
    call.attempts.count == 0 && !call.context.is_retry && call.deadline.is_none_or(|at| now < at)
}
