//! Finds out whether a server throttles with 503, as nginx does by default.
//!
//! An outage refuses every call, and random failures are a minority. A limiter refuses most calls
//! while it keeps accepting some.

/// How far refusals must outnumber accepted calls, and the most that is counted.
const EXCESS: (i64, i64) = (12, 64);

#[derive(Debug, Default)]
pub(super) struct Unavailable {
    excess: i64,
    newest_refused: u64,
    newest_first_attempt: u64,
    /// The call at which the excess was reached, and an accepted call that was sent after it.
    reached_at: Option<u64>,
    accepted: Option<u64>,
}

impl Unavailable {
    pub(super) fn refused(&mut self, sequence: u64, retries: u32) {
        // A retry may be failing because of what it asks for.
        if retries == 0 {
            self.newest_first_attempt = self.newest_first_attempt.max(sequence);
        }
        // Calls in between count as accepted until they are refused too.
        let change = match sequence.checked_sub(self.newest_refused) {
            Some(newer_by) => 2 - newer_by.min(EXCESS.1 as u64) as i64,
            None => 2,
        };
        self.newest_refused = self.newest_refused.max(sequence);
        self.excess = (self.excess + change).clamp(0, EXCESS.1);
        if self.excess < EXCESS.0 {
            (self.reached_at, self.accepted) = (None, None);
        } else {
            self.reached_at.get_or_insert(self.newest_refused);
        }
    }

    pub(super) fn accepted(&mut self, sequence: u64) {
        if self.reached_at.is_some_and(|reached| sequence > reached) {
            self.accepted.get_or_insert(sequence);
        }
        if sequence > self.newest_refused + EXCESS.1 as u64 {
            *self = Self::default();
        }
    }

    pub(super) fn is_throttling(&self) -> bool {
        self.accepted
            .is_some_and(|accepted| accepted < self.newest_first_attempt)
    }

    pub(super) fn is_blank(&self) -> bool {
        self.newest_refused == 0
    }
}
