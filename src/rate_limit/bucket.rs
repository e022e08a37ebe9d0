//! Token buckets.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::rate::Rate;
use crate::clock;
use crate::policy::Priority;
use crate::state::{ByPriority, Limiter};

/// While callers are queued, a bucket may exceed its burst by this many seconds of tokens. Timers
/// fire a millisecond or more late, which would otherwise cap any rate at 1,000 a second.
const CATCH_UP: f64 = 0.005;
/// `CATCH_UP` applies only above this many tokens a second. Below it, a late timer costs little.
const CATCH_UP_ABOVE: f64 = 10.0;
/// Seconds of rounding that are forgiven, so that a waiter woken on time is not told to wait again.
pub(super) const EPSILON: f64 = 1e-9;

/// At least this share of an estimate is charged up front, which bounds the debt if it proves right.
const LEAST_SHARE: f64 = 0.05;

/// What one attempt takes from the buckets.
#[derive(Clone, Debug)]
pub(super) struct Charge {
    pub(super) requests: u64,
    pub(super) units: Vec<(Arc<str>, u64)>,
    /// The attempt's priority, which is set only if it has to queue.
    pub(super) priority: Priority,
}

impl Charge {
    #[inline]
    pub(super) fn requests(requests: u64) -> Self {
        Self {
            requests,
            units: Vec::new(),
            priority: Priority::Normal,
        }
    }

    #[inline]
    pub(super) fn in_unit(&self, unit: Option<&str>) -> u64 {
        let Some(unit) = unit else {
            return self.requests;
        };
        self.units
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(unit))
            .map_or(0, |(_, amount)| *amount)
    }
}

#[derive(Debug)]
struct Bucket {
    unit: Option<Arc<str>>,
    per_second: f64,
    period: Duration,
    burst: f64,
    /// The largest cost that is ever admitted.
    largest: f64,
    /// Negative after a cost above the burst, which is admitted from a full bucket and then owed.
    tokens: f64,
    at: Instant,
    /// The costs of those waiting.
    queued: ByPriority<f64>,
    /// The average of actual cost over estimated cost. Only this share of an estimate is charged up
    /// front.
    used_share: f64,
    /// The estimates that have been paid and not yet settled.
    unsettled: f64,
    has_settled: bool,
}

impl Bucket {
    fn new(rate: &Rate, now: Instant) -> Self {
        let (unit, burst) = (rate.unit.clone(), rate.burst as f64);
        let largest = rate.amount.max(rate.burst) as f64;
        Self {
            unit,
            per_second: rate.per_second_f64(),
            period: rate.period,
            burst,
            largest,
            tokens: burst,
            at: now,
            queued: ByPriority::default(),
            used_share: 1.0,
            unsettled: 0.0,
            has_settled: false,
        }
    }

    fn counts(&self, unit: Option<&str>) -> bool {
        match (self.unit.as_deref(), unit) {
            (Some(own), Some(unit)) => own.eq_ignore_ascii_case(unit),
            (own, unit) => own == unit,
        }
    }

    #[inline]
    fn cost(&self, charge: &Charge) -> f64 {
        charge.in_unit(self.unit.as_deref()) as f64
    }

    #[inline]
    fn level(&self, now: Instant) -> f64 {
        let catching_up = self.queued.total() > 0.0 && self.per_second > CATCH_UP_ABOVE;
        let room = if catching_up {
            self.burst + CATCH_UP * self.per_second
        } else {
            self.burst
        };
        (self.tokens + (now - self.at).as_secs_f64() * self.per_second).min(room.max(self.tokens))
    }

    /// Seconds until `cost` can be paid after `ahead` has been.
    #[inline]
    fn wait(&self, level: f64, cost: f64, ahead: f64) -> f64 {
        let missing = ahead * self.used_share + (cost * self.used_share).min(self.burst) - level;
        match cost {
            _ if cost > self.largest => f64::INFINITY,
            _ if cost == 0.0 || missing <= EPSILON * self.per_second => 0.0,
            _ => missing / self.per_second,
        }
    }

    fn take_extra(&mut self, extra: f64, now: Instant) {
        self.set_level(
            (self.level(now) - extra.min(self.largest)).min(self.burst),
            now,
        );
    }

    #[inline]
    fn set_level(&mut self, tokens: f64, now: Instant) {
        (self.tokens, self.at) = (tokens, self.at.max(now));
    }
}

/// The buckets of one key. A call goes when all of them can pay.
#[derive(Debug)]
pub(super) struct Buckets(SmallVec<[Bucket; 1]>);

impl Buckets {
    pub(super) fn new(rates: &[Rate], now: Instant) -> Self {
        Self(rates.iter().map(|rate| Bucket::new(rate, now)).collect())
    }

    /// Takes new rates. What was spent stays spent, so a change grants no fresh burst.
    pub(super) fn set_rates(&mut self, rates: &[Rate], now: Instant) {
        let old = std::mem::replace(self, Self::new(rates, now));
        for new in &mut self.0 {
            // A rate takes over from the one in its unit with the nearest period, in any order.
            let same_unit = old.0.iter().filter(|old| old.counts(new.unit.as_deref()));
            if let Some(old) = same_unit.min_by_key(|old| old.period.abs_diff(new.period)) {
                (new.tokens, new.queued) = (old.level(now).min(new.burst), old.queued);
                (new.used_share, new.unsettled) = (old.used_share, old.unsettled);
            }
        }
    }

    pub(super) fn are_full(&self, now: Instant) -> bool {
        self.0
            .iter()
            .all(|bucket| bucket.level(now) >= bucket.burst)
    }

    /// Replaces an estimate that was paid with what was really used.
    ///
    /// Also updates `used_share`. A refund alone is mostly lost, since a bucket holds no more than
    /// its burst.
    pub(super) fn settle(&mut self, unit: &str, estimate: f64, actual: f64, now: Instant) {
        for bucket in self.0.iter_mut().filter(|bucket| bucket.counts(Some(unit))) {
            let before = bucket.used_share;
            let share = if estimate > 0.0 {
                (actual / estimate).min(1.0)
            } else {
                before
            };
            // Start from the first correction, then keep a moving average over about eight.
            bucket.used_share = if std::mem::replace(&mut bucket.has_settled, true) {
                before + (share - before) / 8.0
            } else {
                share
            };
            bucket.used_share = bucket.used_share.max(LEAST_SHARE);
            bucket.unsettled = (bucket.unsettled - estimate).max(0.0);
            let extra =
                actual - estimate * before + bucket.unsettled * (bucket.used_share - before);
            bucket.take_extra(extra, now);
        }
    }

    /// Takes `extra` more of a unit, or gives it back if negative.
    pub(super) fn adjust(&mut self, unit: &str, extra: f64, now: Instant) {
        for bucket in self.0.iter_mut().filter(|bucket| bucket.counts(Some(unit))) {
            bucket.take_extra(extra, now);
        }
    }
}

impl Limiter for Buckets {
    type Cost = Charge;

    #[inline]
    fn take(&mut self, now: Instant, charge: &Charge) -> Result<(), Duration> {
        let mut wait = 0.0;
        for bucket in &mut self.0 {
            bucket.set_level(bucket.level(now), now);
            wait = bucket
                .wait(bucket.tokens, bucket.cost(charge), 0.0)
                .max(wait);
        }
        if wait > 0.0 {
            return Err(clock::seconds(wait));
        }
        for bucket in &mut self.0 {
            let cost = bucket.cost(charge);
            bucket.tokens -= cost * bucket.used_share;
            if bucket.unit.is_some() {
                bucket.unsettled += cost;
            }
        }
        Ok(())
    }

    fn forecast(&self, now: Instant, charge: &Charge, ahead: usize) -> Duration {
        let wait = |bucket: &Bucket| {
            bucket.wait(
                bucket.level(now),
                bucket.cost(charge),
                if ahead > 0 {
                    bucket.queued.ahead_of(charge.priority)
                } else {
                    0.0
                },
            )
        };
        clock::seconds(self.0.iter().map(wait).fold(0.0, f64::max))
    }

    fn joined(&mut self, now: Instant, charge: &Charge) {
        for bucket in &mut self.0 {
            // Cap the level at the burst now, so that idle time earns no `CATCH_UP` tokens.
            if bucket.queued.total() == 0.0 {
                bucket.set_level(bucket.level(now), now);
            }
            bucket.queued[charge.priority] += bucket.cost(charge);
        }
    }

    fn left(&mut self, charge: &Charge) {
        for bucket in &mut self.0 {
            let rest = bucket.queued[charge.priority] - bucket.cost(charge);
            bucket.queued[charge.priority] = rest.max(0.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_stretch_of_time_holds_more_than_burst_plus_rate(
            (rate, burst) in (1..200u64, 1..10u64),
            asks in prop::collection::vec((0..50u64, 1..10u64), 0..150),
        ) {
            let mut now = Instant::now();
            let mut buckets = Buckets::new(&[Rate::per_second(rate).burst(burst)], now);
            let mut admitted = Vec::new();
            for (gap, cost) in asks {
                now += Duration::from_millis(gap);
                let cost = cost.min(burst);
                if buckets.take(now, &Charge::requests(cost)).is_ok() {
                    admitted.push((now, cost));
                }
            }
            for (index, (start, _)) in admitted.iter().enumerate() {
                let mut spent = 0;
                for (time, cost) in &admitted[index..] {
                    spent += cost;
                    prop_assert!(spent as f64 <= burst as f64 + (*time - *start).as_secs_f64() * rate as f64 + 1e-6);
                }
            }
        }

        #[test]
        fn the_time_to_come_back_is_exact((rate, burst) in (10..5000u64, 1..10u64), costs in prop::collection::vec(1..10u64, 1..50)) {
            let mut now = Instant::now();
            let mut buckets = Buckets::new(&[Rate::per_minute(rate).burst(burst)], now);
            for charge in costs.into_iter().map(Charge::requests) {
                if let Err(wait) = buckets.take(now, &charge) {
                    let margin = Duration::from_micros(1);
                    prop_assert_eq!(buckets.forecast(now, &charge, 0), wait);
                    prop_assert!(wait <= margin || buckets.take(now + wait - margin, &charge).is_err());
                    now += wait + margin;
                    prop_assert!(buckets.take(now, &charge).is_ok());
                }
            }
        }
    }
}
