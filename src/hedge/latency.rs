//! Tracks one percentile of a dependency's recent latency.

use std::time::Duration;

use tokio::time::Instant;

use crate::clock;
use crate::state::{Evictable, Summarize, Summarized};

/// Bucket `n` ends at `2^(n / 8)` ms: steps of 9%, from a millisecond to about an hour.
const PER_DOUBLING: f64 = 8.0;
const BUCKETS: usize = 176;
const MIN_SAMPLES: u32 = 50;
/// At this many samples every count is halved, so that old ones fade.
const MEMORY: u32 = 2000;

#[derive(Debug)]
pub(super) struct Latency {
    counts: [u16; BUCKETS],
    total: u32,
    percentile: f64,
}

impl Latency {
    pub(super) fn new(percentile: f64) -> Self {
        Self {
            counts: [0; BUCKETS],
            total: 0,
            percentile,
        }
    }

    pub(super) fn record(&mut self, latency: Duration) {
        // A bucket ends strictly after its samples, so a steady latency is never hedged.
        let bucket = ((latency.as_secs_f64() * 1e3).log2() * PER_DOUBLING + 1.0) as usize;
        self.counts[bucket.min(BUCKETS - 1)] += 1;
        self.total += 1;
        if self.total >= MEMORY {
            self.counts.iter_mut().for_each(|count| *count /= 2);
            self.total = self.counts.iter().copied().map(u32::from).sum();
        }
    }

    fn estimate(&self) -> Option<Duration> {
        let mut below = 0;
        let wanted = f64::from(self.total) * self.percentile;
        let bucket = self.counts.iter().position(|count| {
            below += u32::from(*count);
            f64::from(below) >= wanted
        })?;
        (self.total >= MIN_SAMPLES)
            .then(|| clock::seconds((bucket as f64 / PER_DOUBLING).exp2() / 1e3))
    }
}

impl Summarize for Latency {
    fn summary(&self) -> u64 {
        self.estimate()
            .map_or(0, |estimate| estimate.as_nanos() as u64)
    }
}

impl Summarized<Latency> {
    /// `None` until there are enough samples.
    pub(super) fn estimate(&self) -> Option<Duration> {
        Some(Duration::from_nanos(self.summary())).filter(|estimate| !estimate.is_zero())
    }
}

impl Evictable for Summarized<Latency> {
    fn is_at_rest(&self, _: Instant) -> bool {
        self.estimate().is_none()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_estimate_is_just_above_the_true_percentile(mut millis in prop::collection::vec(1..100_000u64, 50..500), percentile in 0.5..1.0) {
            let mut latency = Latency::new(percentile);
            millis.iter().for_each(|millis| latency.record(Duration::from_millis(*millis)));
            millis.sort_unstable();
            let exact = Duration::from_millis(millis[(millis.len() as f64 * percentile).ceil() as usize - 1]);
            let estimate = latency.estimate().unwrap();
            prop_assert!(exact < estimate && estimate < exact.mul_f64(1.1));
        }
    }
}
