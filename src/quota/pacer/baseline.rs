//! What the server accepts while nothing is paced, which pacing has to match.

use super::Answer;

/// Fewer calls than this give no rate to rely on.
const MIN_CALLS: u32 = 11;

/// Counts from the first refusal, since a limiter's burst has been spent by then.
#[derive(Debug, Default)]
pub(super) struct Baseline {
    since: Option<f64>,
    accepted: u32,
}

impl Baseline {
    pub(super) fn record(&mut self, answer: &Answer) {
        if !answer.is_accepted() {
            self.since.get_or_insert(answer.sent);
        } else if self.since.is_some_and(|since| answer.sent > since) {
            self.accepted = self.accepted.saturating_add(1);
        }
    }

    /// The calls accepted a second, or zero if that is not known.
    pub(super) fn per_second(&self, now: f64) -> f64 {
        let seconds = self.since.map_or(0.0, |since| now - since);
        match self.accepted >= MIN_CALLS && seconds > 1.0 {
            true => f64::from(self.accepted) / seconds,
            false => 0.0,
        }
    }
}
