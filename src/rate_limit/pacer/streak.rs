//! Holds calls back while the server refuses every one, whatever its window turns out to be.

use super::Trip;

/// Each hold is this many times as long as the streak so far.
const GROWTH: f64 = 2.0;
/// Ten trials this far apart outlast a one-minute window, and waste little of the next.
const LONGEST_HOLD: f64 = 15.0;
/// The least time that a trial gets to be refused in before the next one goes.
const SHORTEST_TRIAL: f64 = 0.05;

/// Refusals with no later call accepted.
#[derive(Debug)]
pub(super) struct Streak {
    first: Trip,
    next: f64,
    last_refusal: f64,
    refusals: u64,
    trial_gap: f64,
}

impl Streak {
    pub(super) fn new(first: Trip) -> Self {
        Self {
            first,
            next: 0.0,
            last_refusal: first.answered,
            refusals: 0,
            trial_gap: 0.0,
        }
    }

    pub(super) fn wait(&self, now: f64) -> f64 {
        self.next - now
    }

    /// An accepted call can take minutes to say so, so silence is not waited out.
    pub(super) fn spend(&mut self, now: f64) {
        self.next = now + self.trial_gap;
    }

    pub(super) fn refused(&mut self, trip: Trip) {
        self.last_refusal = trip.answered;
        self.refusals += 1;
        // Calls that were already on their way tell us nothing new.
        if trip.sequence >= self.first.next_sequence() {
            let hold = (GROWTH * (trip.answered - self.first.answered)).min(LONGEST_HOLD);
            self.next = self.next.max(trip.answered + hold);
            self.trial_gap = (2.0 * trip.latency()).clamp(SHORTEST_TRIAL, LONGEST_HOLD);
        }
    }

    /// Refusals are no streak if they are far apart, or if most calls between them were not refused
    /// but are still being worked on.
    pub(super) fn has_lapsed(&self, refused: Trip) -> bool {
        let calls = refused.sequence.saturating_sub(self.first.sequence);
        calls > 2 * self.refusals || refused.sent - self.last_refusal > 2.0 * LONGEST_HOLD
    }

    pub(super) fn is_ended_by(&self, accepted: Trip) -> bool {
        accepted.sequence > self.first.sequence
    }
}
