//! How long a call may wait for its turn and still be answered before its deadline.
//!
//! Under overload a queue fills until its calls leave just before their deadlines. Without this
//! limit, every turn would go to a call that is about to time out.

use std::time::Duration;

use crate::clock;

/// A smoothed mean of the time that answers take, and its deviation, with the gains of TCP's
/// retransmission timer (RFC 6298).
#[derive(Clone, Copy, Debug)]
pub(crate) struct AnswerTime {
    mean: Duration,
    deviation: Duration,
}

impl AnswerTime {
    pub(super) fn new(first: Duration) -> Self {
        Self {
            mean: first,
            deviation: first / 4,
        }
    }

    pub(super) fn record(&mut self, took: Duration) {
        self.deviation = self.deviation - self.deviation / 4 + self.mean.abs_diff(took) / 4;
        self.mean = self.mean - self.mean / 8 + took / 8;
    }

    /// How much of the time `left` a call can spend waiting.
    pub(crate) fn spare(self, left: Duration) -> Duration {
        let Some(usually) = left.checked_sub(self.mean) else {
            return Self::spare_if_unknown(left);
        };
        let margin = clock::scale(self.deviation, 3.0).max(self.mean / 8);
        // One slow answer must not leave the next calls with no time to wait at all.
        usually.saturating_sub(margin).max(usually / 2)
    }

    /// The same for a call that the answers so far say nothing about.
    pub(crate) fn spare_if_unknown(left: Duration) -> Duration {
        left / 4
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_call_that_waits_all_it_may_has_time_for_a_steady_answer(earlier in 0..60_000u64, took in 1..10_000u64, extra in 1..60_000u64) {
            let [earlier, took, extra] = [earlier, took, extra].map(Duration::from_millis);
            let mut time = AnswerTime::new(earlier);
            (0..200).for_each(|_| time.record(took));
            let spare = time.spare(took + extra);
            prop_assert!(spare < extra && spare >= extra / 3);
        }
    }
}
