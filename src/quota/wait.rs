//! A call's wait for its turn under a server's quota.

use std::pin::pin;

use futures_util::future::{Either, select};
use tokio::time::{Instant, sleep_until};

use super::consumer::Consumer;
use super::pacer::{LONGEST_PAUSE, Outlook, Pacer};
use super::partition::Partition;
use crate::call::{self, Call, WaitKind, record_wait, wait_within};
use crate::clock;
use crate::state::{QueueLimits, Refusal};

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
    let waited = || call::with(|call| call.context.waited.get(WaitKind::Rate));
    let allowed = limits.max_wait.saturating_sub(waited());
    let spare = |at| queue.deadlines(|known| known.answer_time.spare(at - since));
    // The deadline, if it is that and not `max_wait` which ends the wait.
    let deadline = call::with(|call| call.deadline).filter(|at| spare(*at) < allowed);
    let last_chance = clock::after(since, deadline.map_or(allowed, spare));
    let (mut asked, mut refuses_early) = (since, true);
    loop {
        let limits = QueueLimits {
            max_wait: waited() + (last_chance - asked),
            refuses_early,
            ..limits
        };
        let refusal = match wait_within(queue, &(), limits, WaitKind::Rate).await {
            Err(refusal) if refusal.queue_full => return Err(refusal),
            Err(refusal) => refusal,
            Ok(()) => return Ok(taken()),
        };
        let now = Instant::now();
        let is_from_batch =
            || queue.deadlines(|known| known.refusals.should_delay(now, refusal.wait));
        // A batch waits out a young pause. After that its calls are refused, so some must test it.
        let pause_age = queue.read(|pacer| pacer.pause_age(pacer.clock(now)));
        let is_young = pause_age.is_some_and(|age| age < LONGEST_PAUSE);
        let may_be_sent = deadline.is_some()
            || (now - since).as_secs_f64() >= LONGEST_PAUSE
            || (pause_age.is_some() && !is_young && is_from_batch());
        let outlook = outlook(consumer, partition, deadline.is_some(), may_be_sent, now);
        let is_last = now >= last_chance;
        if outlook == Outlook::Refused {
            if refuses_early && !((deadline.is_some() || is_young) && is_from_batch()) {
                return Err(refusal);
            }
            if is_last {
                // It is too late for a turn, but a batch would lose its next job at once too.
                sleep_until(deadline.unwrap_or(now)).await;
                return Err(refusal);
            }
        }
        if now > asked {
            record_wait(WaitKind::Rate, asked, now);
        }
        // On a guess, each call stays until its own last chance, or a pause would send all at once.
        if outlook == Outlook::Trial || (outlook == Outlook::Unknown && is_last) {
            return Ok(Turn::Missed);
        }
        (asked, refuses_early) = (now, false);
    }
}

/// Judges the current call, which cannot expect a turn in time.
fn outlook(
    consumer: &Consumer,
    partition: &Partition,
    has_deadline: bool,
    may_be_sent: bool,
    now: Instant,
) -> Outlook {
    let is_first = call::with(|call| awaits_first_attempt(call, now));
    if !is_first || partition.queue.read(Pacer::has_relayed_pause) {
        Outlook::Refused
    } else if call::with(|call| consumer.may_be_counted_apart(call)) {
        Outlook::Trial
    } else if may_be_sent {
        (partition.queue).update(|pacer| pacer.outlook(pacer.clock(now), has_deadline))
    } else {
        // The user has asked for a refusal, with a short `max_wait`, or the quota is closed for long.
        Outlook::Refused
    }
}

fn awaits_first_attempt(call: &Call, now: Instant) -> bool {
    call.attempts.count == 0 && !call.context.is_retry && call.deadline.is_none_or(|at| now < at)
}
