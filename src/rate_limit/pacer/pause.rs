//! A delay that the server named, and the gradual release after it.

use super::{LONGEST_PAUSE, Trip};

/// The gap after the first call released, as a share of the pause, and at most.
const FIRST_GAP_SHARE: f64 = 0.02;
const LONGEST_FIRST_GAP: f64 = 0.1;
/// Each gap is this much of the one before, so a whole release takes ten first gaps.
const GAP_DECAY: f64 = 0.9;
/// Timers cannot keep a gap that is shorter.
const SHORTEST_GAP: f64 = 0.001;
/// How long the call that tests a pause cut short has the server to itself.
const TRIAL: f64 = 1.0;

#[derive(Debug, Default)]
pub(super) struct Pause {
    /// When the next call may go.
    next: f64,
    gap: f64,
    /// The time that the server named, if the pause ends before it.
    cut_short_of: Option<f64>,
    /// When a call was let through to test such a pause.
    trial: Option<f64>,
}

impl Pause {
    pub(super) fn extend(&mut self, now: f64, delay: f64) {
        if delay > LONGEST_PAUSE {
            self.cut_short_of = Some(now + delay);
        }
        self.next = self.next.max(now + delay.min(LONGEST_PAUSE));
        self.gap = (delay * FIRST_GAP_SHARE).clamp(self.gap, LONGEST_FIRST_GAP);
        self.trial = None;
    }

    pub(super) fn wait(&self, now: f64) -> f64 {
        self.next - now
    }

    pub(super) fn closed_for(&self, now: f64) -> Option<f64> {
        let named = self.cut_short_of.filter(|_| now < self.next)?;
        Some(named.max(self.next) - now)
    }

    pub(super) fn spend(&mut self, now: f64) {
        if self.cut_short_of.take().is_some_and(|named| now < named) {
            self.trial = Some(now);
            self.next = now + TRIAL;
        } else if self.gap >= SHORTEST_GAP && !self.is_over(now) {
            self.next = now + self.gap;
            self.gap *= GAP_DECAY;
        } else {
            self.gap = 0.0;
        }
    }

    pub(super) fn accepted(&mut self, trip: Trip) {
        if self
            .trial
            .take_if(|at| trip.sent + SHORTEST_GAP >= *at)
            .is_some()
        {
            self.next = trip.answered;
        }
    }

    /// Once nobody has taken a turn for a while, no crowd is left to release.
    pub(super) fn is_over(&self, now: f64) -> bool {
        let released = self.gap == 0.0 && now >= self.next;
        released || now >= self.next + TRIAL
    }
}
