//! Finds out whether a server throttles with 503, as nginx does by default.
//!
//! An outage refuses every call, and random failures are a minority. A limiter refuses most calls
//! while it keeps accepting some.

use super::Answer;

/// How far refusals must outnumber accepted calls. Three failures in ten seldom get this far ahead.
const EXCESS: i64 = 12;
/// The most excess that is counted, so that this many accepted calls clear any record.
const MAX_EXCESS: i64 = 64;

#[derive(Debug, Default)]
pub(super) struct Unavailable {
    excess: i64,
    newest_refused: u64,
    /// The latest refused call that cannot have been failing because of what it asks for.
    newest_blameless: u64,
    /// The call at which the excess was reached, and an accepted call that was sent after it.
    reached_at: Option<u64>,
    accepted: Option<u64>,
    /// A retry has been accepted since then, so retries are not all bad requests.
    retries_work: bool,
}

impl Unavailable {
    pub(super) fn refused(&mut self, answer: &Answer) {
        if answer.retries == 0 || self.retries_work {
            self.newest_blameless = self.newest_blameless.max(answer.sequence);
        }
        // Calls in between count as accepted until they are refused too.
        let change = match answer.sequence.checked_sub(self.newest_refused) {
            Some(newer_by) => 2 - newer_by.min(MAX_EXCESS as u64) as i64,
            None => 2,
        };
        self.newest_refused = self.newest_refused.max(answer.sequence);
        self.excess = (self.excess + change).clamp(0, MAX_EXCESS);
        if self.excess < EXCESS {
            (self.reached_at, self.accepted, self.retries_work) = (None, None, false);
        } else {
            self.reached_at.get_or_insert(self.newest_refused);
        }
    }

    /// While calls are `paced`, a long spell without refusals is no sign that the limiter has gone.
    pub(super) fn accepted(&mut self, answer: &Answer, paced: bool) {
        if self.reached_at.is_some_and(|at| answer.sequence > at) {
            self.accepted.get_or_insert(answer.sequence);
            self.retries_work |= answer.retries > 0;
        }
        if !paced && answer.sequence > self.newest_refused + MAX_EXCESS as u64 {
            *self = Self::default();
        }
    }

    pub(super) fn is_throttling(&self) -> bool {
        self.accepted.is_some_and(|at| at < self.newest_blameless)
    }

    pub(super) fn is_blank(&self) -> bool {
        self.newest_refused == 0
    }
}
