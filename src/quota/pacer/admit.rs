//! When the pacer lets a call go.

use std::time::Duration;

use tokio::time::Instant;

use super::bucket::Bucket;
use super::{LONGEST_PAUSE, Pacer, ROUNDING};
use crate::state::Limiter;

/// What would become of a first attempt that was sent without a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::quota) enum Outlook {
    Refused,
    /// It would probably be refused, and is to go now to test that.
    Trial,
    /// Only a guess holds it back.
    Unknown,
}

impl Pacer {
    /// Whether a call that was let go at `admitted`, and has waited elsewhere since, may still go.
    pub(in crate::quota) fn confirm(&mut self, admitted: Instant, now: Instant) -> bool {
        let is_news = |at: Option<f64>| at.is_some_and(|at| at >= self.clock(admitted));
        // A burst expects refusals, and proves nothing if they cut it short.
        if is_news(self.last_throttled) && !self.probe.has_let_go(self.clock(admitted)) {
            return self.take(now, &()).is_ok();
        }
        if !is_news(self.last_counted) {
            return true;
        }
        // Calls that were let go since the count are behind this one in the queue. They give their
        // share back and ask again in turn, or each would use up the share of the one in front.
        let now = self.clock(now);
        (self.buckets.iter_mut()).for_each(Bucket::take_back_promises);
        self.last_counted = Some(now);
        let fits = self.has_quota(now);
        if fits {
            self.buckets.iter_mut().for_each(|bucket| bucket.spend(now));
        }
        fits
    }

    /// Notes a first attempt that gets no turn in time. With no middleware it would have been sent,
    /// so it is refused only if the server would surely refuse it.
    pub(in crate::quota) fn outlook(&mut self, now: f64, has_deadline: bool) -> Outlook {
        let is_spent = |bucket: &Bucket| bucket.is_enforced() && bucket.wait(now, 0.0) > 0.0;
        if self.buckets.iter().any(is_spent) {
            return Outlook::Refused;
        }
        let is_believed = !self.probe.doubts_delays();
        // A steady rate at which refused calls get through is a quota. It is not believed against a
        // deadline, since a limit on concurrent calls or on one tenant gives such a rate too.
        let has_rate = self.rate.as_ref().is_some_and(|rate| !rate.is_starved());
        let is_proved =
            !has_deadline && is_believed && has_rate && self.refusals.has_accepted_a_retry();
        match &mut self.pause {
            Some(pause)
                if self.refusals.are_total()
                    || (is_believed && pause.named_wait(now) > ROUNDING) =>
            {
                if pause.takes_extra_trial() {
                    Outlook::Trial
                } else {
                    Outlook::Refused
                }
            }
            _ if is_proved || self.refusals.are_total() => Outlook::Refused,
            _ => Outlook::Unknown,
        }
    }

    fn has_quota(&self, now: f64) -> bool {
        self.buckets
            .iter()
            .all(|bucket| bucket.wait(now, 0.0) <= 0.0)
    }

    fn wait(&self, now: f64, queued: f64) -> f64 {
        let advertised = self.buckets.iter().map(|bucket| bucket.wait(now, queued));
        advertised
            .chain(self.pause.as_ref().map(|pause| pause.wait(now)))
            .chain(self.rate.as_ref().map(|rate| rate.wait(now)))
            .chain(self.drain.as_ref().map(|drain| drain.wait(now)))
            .fold(0.0, f64::max)
    }

    /// The time that the server named, while that is too far off for calls to wait.
    fn closed_for(&self, now: f64) -> Option<f64> {
        let named = self.pause.as_ref().map(|pause| pause.named_wait(now));
        let spent = self
            .buckets
            .iter()
            .filter_map(|bucket| bucket.closed_for(now));
        spent
            .chain(named.filter(|wait| *wait > LONGEST_PAUSE))
            .reduce(f64::max)
    }
}

impl Limiter for Pacer {
    type Cost = ();

    fn take(&mut self, now: Instant, (): &()) -> Result<(), Duration> {
        let now = self.clock(now);
        self.forget_stale(now);
        if self.waiting > 0 {
            self.consider_trial(now);
        }
        let wait = self.wait(now, 0.0);
        if !(self.has_quota(now) && self.probe.take(now)) {
            if wait > 0.0 {
                (self.rate.iter_mut()).for_each(|rate| rate.last_needed = now + wait);
                return Err(duration(wait));
            }
            self.pause.iter_mut().for_each(|pause| pause.on_sent(now));
            self.rate.iter_mut().for_each(|rate| rate.on_sent(now));
            self.drain.take_if(|drain| drain.on_sent(now, self.waiting));
        }
        self.buckets
            .iter_mut()
            .for_each(|bucket| bucket.promise(now));
        Ok(())
    }

    fn forecast(&self, now: Instant, (): &(), ahead: usize) -> Duration {
        let now = self.clock(now);
        let named = self
            .pause
            .as_ref()
            .map_or(0.0, |pause| pause.named_wait(now));
        let wait = (self.closed_for(now)).unwrap_or_else(|| self.wait(now, ahead as f64));
        duration(wait.max(named))
    }

    fn is_closed(&self, now: Instant) -> bool {
        self.closed_for(self.clock(now)).is_some()
    }

    fn joined(&mut self, _: Instant, (): &()) {
        self.waiting += 1;
    }

    fn left(&mut self, (): &()) {
        self.waiting -= 1;
    }
}

/// Never rounds a wait down to nothing, which would make a waiter spin.
pub(super) fn duration(seconds: f64) -> Duration {
    if seconds <= 0.0 {
        return Duration::ZERO;
    }
    Duration::try_from_secs_f64(seconds).map_or(Duration::MAX, |d| d.max(Duration::from_nanos(1)))
}
