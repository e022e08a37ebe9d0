//! Tells a server's callers from a batch, during an outage.
//!
//! A server's calls arrive whatever happens to the earlier ones, and are best refused at once. A
//! batch starts a call only when another ends, so refusing it would drain its queue of jobs.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// A call that starts within this time of another's end may be the same worker's next.
const NEXT_JOB: Duration = Duration::from_millis(100);
/// One tick of Tokio's timer.
const AT_ONCE: Duration = Duration::from_millis(1);
/// The time that workers get to finish what else they were doing, and make their calls.
const SETTLING: Duration = Duration::from_secs(1);
/// Callers that come back this many times as fast when refused are a batch after all.
const SPEED_UP: f64 = 4.0;
/// Allows for chance at low rates.
const SLACK: f64 = 10.0;

#[derive(Debug)]
pub(super) struct Callers {
    observed_since: Instant,
    arrivals: f64,
    /// When attempts ended that no new one has followed yet.
    recent_ends: VecDeque<Instant>,
    last_end: Option<Instant>,
    /// A call has arrived that did not follow the end of another.
    independent: bool,
    refusals: Option<TokenBucket>,
}

/// Measures whether calls arrive faster once they are being refused.
#[derive(Debug)]
struct TokenBucket {
    per_second: f64,
    spent: f64,
    at: Instant,
}

impl Callers {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            observed_since: now,
            arrivals: 0.0,
            recent_ends: VecDeque::new(),
            last_end: None,
            independent: false,
            refusals: None,
        }
    }

    pub(super) fn are_independent(&self) -> bool {
        self.independent
    }

    pub(super) fn ended(&mut self, now: Instant) {
        self.forget_old_ends(now);
        self.last_end = Some(now);
        if !self.independent {
            self.recent_ends.push_back(now);
        }
    }

    /// Notes a call's first attempt. `refusing` says that it will not be made to wait.
    pub(super) fn arrived(&mut self, now: Instant, refusing: bool) {
        self.forget_old_ends(now);
        let observed = now - self.observed_since;
        // A batch that keeps its results in order starts several calls when the first of them ends.
        let at_once = self.last_end.is_some_and(|end| now - end <= AT_ONCE);
        let explained = self.recent_ends.pop_front().is_some() || at_once;
        self.independent |= !explained && observed >= SETTLING;
        self.arrivals += 1.0;
        if !(refusing && self.independent) {
            return;
        }
        let bucket = self.refusals.get_or_insert(TokenBucket {
            per_second: SPEED_UP * self.arrivals / observed.as_secs_f64(),
            spent: 0.0,
            at: now,
        });
        let earned = (now - bucket.at).as_secs_f64() * bucket.per_second;
        (bucket.spent, bucket.at) = ((bucket.spent - earned).max(0.0) + 1.0, now);
        if bucket.spent > bucket.per_second + SLACK {
            *self = Self::new(now);
        }
    }

    fn forget_old_ends(&mut self, now: Instant) {
        let old = (self.recent_ends).partition_point(|end| now - *end > NEXT_JOB);
        self.recent_ends.drain(..old);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// Calls that arrive each `gap` for three seconds, and all wait.
    fn steady(gap: u32) -> (Callers, Instant) {
        let mut now = Instant::now();
        let mut callers = Callers::new(now);
        for _ in 0..3000 / gap {
            now += gap * MS;
            callers.arrived(now, false);
        }
        (callers, now)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn calls_that_each_follow_an_end_are_a_batch(jobs in prop::collection::vec((0..3000u32, 0..=100u32), 1..100)) {
            let mut now = Instant::now();
            let mut callers = Callers::new(now);
            for (lasts, between) in jobs {
                callers.ended(now + lasts * MS);
                now += (lasts + between) * MS;
                callers.arrived(now, true);
                prop_assert!(!callers.are_independent());
            }
        }

        #[test]
        fn callers_that_keep_their_rate_when_refused_are_independent(gap in 2..1000u32) {
            let (mut callers, mut now) = steady(gap);
            for _ in 0..1000 {
                now += gap * MS;
                callers.arrived(now, true);
                callers.ended(now);
                prop_assert!(callers.are_independent());
            }
        }

        #[test]
        fn callers_that_come_straight_back_when_refused_are_a_batch_after_all(gap in 10..1000u32) {
            let (mut callers, now) = steady(gap);
            prop_assert!(callers.are_independent());
            // Four seconds' worth of calls, and the slack.
            for _ in 0..4000 / gap + 15 {
                callers.arrived(now, true);
                callers.ended(now);
            }
            prop_assert!(!callers.are_independent());
        }
    }
}
