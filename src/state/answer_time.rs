//! How long a call may wait for its turn and still be answered before its deadline.
//!
//! Under overload a queue fills until its calls leave just before their deadlines. Without this
//! limit, every turn would go to a call that is about to time out.

use std::time::Duration;

use crate::clock;

/// A smoothed mean of the time that answers take, and its deviation, with the gains of TCP's
/// retransmission timer (RFC 6298).
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct AnswerTime {
    mean: Option<Duration>,
    deviation: Duration,
}

impl AnswerTime {
    pub(crate) fn record(&mut self, took: Duration) {
        let Some(mean) = self.mean else {
            (self.mean, self.deviation) = (Some(took), took / 4);
            return;
        };
        self.deviation = self.deviation - self.deviation / 4 + mean.abs_diff(took) / 4;
        self.mean = Some(mean - mean / 8 + took / 8);
    }

    pub(crate) fn is_known(self) -> bool {
        self.mean.is_some()
    }

    /// How much of the time `left` a call can spend waiting.
    pub(crate) fn spare(self, left: Duration) -> Duration {
        let mean = match self.mean {
            None => return left / 4,
            // The call must be quicker than those so far, so it needs nearly all of its time.
            Some(mean) if mean >= left => return left / 32,
            Some(mean) => mean,
        };
        let margin = clock::scale(self.deviation, 3.0).max(mean / 8);
        // One slow answer must not leave the next calls with no time to wait at all.
        (left - mean).saturating_sub(margin).max((left - mean) / 2)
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
            let mut time = AnswerTime::default();
            time.record(earlier);
            (0..200).for_each(|_| time.record(took));
            let spare = time.spare(took + extra);
            prop_assert!(spare < extra && spare >= extra / 3);
        }
    }
}
