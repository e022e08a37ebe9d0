//! Paces calls to a quota that only the server knows.
//!
//! Three things can hold a call back, and it goes when none does:
//!
//! - a [`Pause`] that the server asked for;
//! - an [`Allowance`] for each quota that it advertises;
//! - the rate that [`Feedback`] finds from refusals.
//!
//! The parts count time in seconds since the first call, as floats, which cannot overflow.

mod allowance;
mod countdown;
mod feedback;
mod pace;
mod pause;
mod streak;
#[cfg(test)]
mod tests;

use std::time::Duration;

use tokio::time::Instant;

use self::{allowance::Allowance, feedback::Feedback, pause::Pause};
use super::advertised::Quota;

/// The longest that a server's word makes calls wait, in seconds. Past it they are refused.
pub(super) const LONGEST_PAUSE: f64 = 120.0;
/// How long an accepted call shows that waiting is worthwhile. It outlasts a per-minute window.
const RECENT: f64 = 120.0;
/// The most quotas followed at once; a server chooses their names.
const MAX_QUOTAS: usize = 8;

/// What came back for one attempt.
#[derive(Debug)]
pub(super) struct Answer<'a> {
    /// How many attempts were sent before this one.
    pub(super) sequence: u64,
    /// How many have been sent since.
    pub(super) sent_since: u64,
    pub(super) sent_at: Instant,
    /// How many attempts the same call made before this one.
    pub(super) retries: u32,
    pub(super) throttled: bool,
    /// The delay that a throttling server named.
    pub(super) delay: Option<Duration>,
    pub(super) quotas: &'a [Quota],
}

/// An answered attempt, on the pacer's clock.
#[derive(Clone, Copy, Debug)]
struct Trip {
    sequence: u64,
    sent_since: u64,
    retries: u32,
    sent: f64,
    answered: f64,
}

impl Trip {
    fn latency(self) -> f64 {
        self.answered - self.sent
    }

    /// The first call to be sent after this one was answered.
    fn next_sequence(self) -> u64 {
        self.sequence
            .saturating_add(self.sent_since)
            .saturating_add(1)
    }
}

/// What is known about one quota: one credential at one dependency.
#[derive(Debug)]
pub(super) struct Pacer {
    epoch: Instant,
    pause: Pause,
    allowances: Vec<Allowance>,
    feedback: Feedback,
    last_accepted: Option<f64>,
    last_throttled: Option<f64>,
    last_advertised: Option<f64>,
}

impl Pacer {
    /// Calls have been counted since `epoch`. `last_accepted` is for those that bypassed the pacer.
    pub(super) fn new(epoch: Instant, last_accepted: Option<Instant>) -> Self {
        Self {
            epoch,
            pause: Pause::default(),
            allowances: Vec::new(),
            feedback: Feedback::default(),
            last_accepted: last_accepted.map(|at| (at - epoch).as_secs_f64()),
            last_throttled: None,
            last_advertised: None,
        }
    }

    /// Lets one call go, or says when to ask again.
    pub(super) fn take(&mut self, now: Instant) -> Result<(), Duration> {
        let now = self.clock(now);
        self.forget_stale(now);
        let wait = self.wait(now, 0.0);
        if wait > 0.0 {
            self.feedback.held(now);
            return Err(duration(wait));
        }
        self.pause.spend(now);
        self.feedback.spend(now);
        for allowance in &mut self.allowances {
            allowance.spend(now);
        }
        Ok(())
    }

    /// Whether a call that was let go at `admitted`, and has waited elsewhere since, may still go.
    pub(super) fn confirm(&mut self, admitted: Instant, now: Instant) -> bool {
        let is_news = |at: Option<f64>| at.is_some_and(|at| at >= self.clock(admitted));
        if is_news(self.last_throttled) {
            return self.take(now).is_ok();
        }
        if !is_news(self.last_advertised) {
            return true;
        }
        // The allowances were counted afresh, without this call.
        let now = self.clock(now);
        let fits = self
            .allowances
            .iter()
            .all(|allowance| allowance.wait(now, 0.0) <= 0.0);
        if fits {
            self.allowances
                .iter_mut()
                .for_each(|allowance| allowance.spend(now));
        }
        fits
    }

    /// Obeys a delay that was named in the answer to a call on another quota.
    pub(super) fn pause(&mut self, now: Instant, delay: Duration) {
        let now = self.clock(now);
        self.last_throttled = Some(now);
        self.pause.extend(now, delay.as_secs_f64());
    }

    /// The least that a call behind `queued` others can expect to wait.
    pub(super) fn forecast(&self, now: Instant, queued: usize) -> Duration {
        duration(self.wait(self.clock(now), queued as f64))
    }

    /// The time that the server named, while that is too far off for calls to wait.
    pub(super) fn closed_for(&self, now: Instant) -> Option<Duration> {
        let now = self.clock(now);
        let spent = self.allowances.iter().filter_map(|a| a.closed_for(now));
        let longest = spent.chain(self.pause.closed_for(now)).reduce(f64::max);
        longest.map(duration)
    }

    /// Whether the server is letting calls through, so that a throttled one will get its turn.
    pub(super) fn is_making_progress(&self, now: Instant) -> bool {
        self.last_accepted
            .is_some_and(|at| self.clock(now) - at <= RECENT)
    }

    /// Whether there is nothing left to remember, so that calls can bypass the pacer.
    pub(super) fn is_idle(&self, now: Instant) -> bool {
        let now = self.clock(now);
        self.allowances.iter().all(|a| a.is_stale(now))
            && self.pause.is_over(now)
            && self.feedback.is_stale(now)
    }

    pub(super) fn record(&mut self, now: Instant, answer: &Answer<'_>) {
        let latency = now.saturating_duration_since(answer.sent_at);
        let now = self.clock(now);
        let trip = Trip {
            sequence: answer.sequence,
            sent_since: answer.sent_since,
            retries: answer.retries,
            sent: now - latency.as_secs_f64(),
            answered: now,
        };
        self.forget_stale(now);

        let delay = answer
            .delay
            .map(|delay| delay.as_secs_f64())
            .filter(|&delay| delay > 0.0);
        // Calls that left before a quota was known say nothing against following it.
        let mut explained = false;
        for quota in answer.quotas {
            self.last_advertised = Some(now);
            if let Some(allowance) = self.allowance(quota, trip) {
                allowance.update(quota, trip, answer.throttled, delay);
                explained |= quota.remaining == 0 && !allowance.admitted(trip);
            }
        }

        if !answer.throttled {
            self.last_accepted = Some(now);
            self.pause.accepted(trip);
            self.feedback.accepted(trip);
            return;
        }
        self.last_throttled = Some(now);
        if let Some(delay) = delay {
            self.pause.extend(now, delay);
        }
        if !explained {
            self.feedback.refused(trip, delay);
        }
    }

    fn allowance(&mut self, quota: &Quota, trip: Trip) -> Option<&mut Allowance> {
        let known = self.allowances.iter().position(|a| a.follows(quota));
        if known.is_none() && self.allowances.len() < MAX_QUOTAS {
            self.allowances.push(Allowance::new(quota, trip));
            return self.allowances.last_mut();
        }
        self.allowances.get_mut(known?)
    }

    fn wait(&self, now: f64, queued: f64) -> f64 {
        let advertised = self.allowances.iter().map(|a| a.wait(now, queued));
        advertised
            .chain([self.pause.wait(now), self.feedback.wait(now, queued)])
            .fold(0.0, f64::max)
    }

    fn forget_stale(&mut self, now: f64) {
        self.allowances.retain(|a| !a.is_stale(now));
        self.feedback.forget_if_stale(now);
    }

    fn clock(&self, now: Instant) -> f64 {
        now.saturating_duration_since(self.epoch).as_secs_f64()
    }
}

/// Never rounds a wait down to nothing, which would make a waiter spin.
fn duration(seconds: f64) -> Duration {
    if seconds <= 0.0 {
        return Duration::ZERO;
    }
    Duration::try_from_secs_f64(seconds).map_or(Duration::MAX, |d| d.max(Duration::from_nanos(1)))
}
