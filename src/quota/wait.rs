//! A call's wait for its turn under a server's quota.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::time::{Instant, sleep_until};

use super::consumer::Consumer;
use super::pacer::LONGEST_PAUSE;
use super::partition::Partition;
use crate::call::{self, Call, WaitKind, record_wait, wait_in};
use crate::clock;
use crate::state::{QueueLimits, Refusal};

/// How often a call that is delayed outside the queue tries to join it.
const ASK_AGAIN: Duration = Duration::from_millis(100);

/// Waits in the call's partition, for as long as it belongs to one.
pub(super) async fn wait_for_turn(consumer: &Consumer, limits: QueueLimits) -> Result<(), Refusal> {
    let Some(partition) = call::with(|call| consumer.partition(call)) else {
        return Ok(());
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
    Ok(())
}

/// Waits for a turn that leaves time for the answer before the deadline. Under overload, every turn
/// would otherwise go to a call that is about to time out.
async fn wait_in_time(
    consumer: &Consumer,
    partition: &Partition,
    limits: QueueLimits,
    since: Instant,
) -> Result<(), Refusal> {
    let queue = &partition.queue;
    let (deadline, waited) =
        call::with(|call| (call.deadline, call.context.waited.get(WaitKind::Rate)));
    let answer_time = queue.read(|pacer| pacer.answer_time());
    // This call may be quicker than the others, so it can always wait for a quarter of its time.
    let spare = deadline.map_or(Duration::MAX, |at| {
        let left = at - since;
        left.saturating_sub(answer_time).max(left / 4)
    });
    let allowed = limits.max_wait.saturating_sub(waited);
    let is_cut_short = spare < allowed;
    let last_chance = clock::after(since, spare.min(allowed));
    let (mut asked, mut is_delayed) = (since, false);
    loop {
        let max_wait = waited + (last_chance - asked);
        let limits = QueueLimits { max_wait, ..limits };
        let refusal = match wait_in(queue, &(), limits, WaitKind::Rate).await {
            Err(refusal) if refusal.queue_full => return Err(refusal),
            Err(refusal) => refusal,
            Ok(()) => break,
        };
        asked = Instant::now();
        // With no middleware the call would have had one attempt, and a guess must not cost it that.
        let is_told_to_wait = || queue.read(|pacer| pacer.is_told_to_wait(pacer.clock(asked)));
        let has_had_its_wait =
            (is_cut_short && !is_told_to_wait()) || (asked - since).as_secs_f64() >= LONGEST_PAUSE;
        let is_sent_anyway = |call: &mut Call| {
            // A call that a final check has sent back from a queue below would go round for ever.
            !call.queued
                && awaits_first_attempt(call, asked)
                && consumer.may_accept(call, has_had_its_wait, asked)
        };
        if call::with(is_sent_anyway) {
            record_wait(WaitKind::Rate, since, asked);
            return Ok(());
        }
        is_delayed = queue.update(|pacer| {
            (is_cut_short || pacer.has_young_pause(pacer.clock(asked)))
                && (is_delayed || pacer.local_refusals.should_delay(asked, refusal.wait))
        });
        if !is_delayed || asked >= last_chance {
            return Err(refusal);
        }
        sleep_until(last_chance.min(asked + ASK_AGAIN)).await;
        asked = Instant::now();
    }
    if is_delayed {
        let admitted = call::with(|call| call.now);
        record_wait(WaitKind::Rate, admitted - (asked - since), admitted);
    }
    Ok(())
}

fn awaits_first_attempt(call: &Call, now: Instant) -> bool {
    call.attempts.count == 0 && !call.context.is_retry && call.deadline.is_none_or(|at| now < at)
}
