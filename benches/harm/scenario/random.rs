//! Seeded draws: in sequence for a scenario's settings, and by key for what happens to a call.

use std::ops::RangeInclusive;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub struct Dice(Xoshiro256PlusPlus);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())]
    }

    pub fn log_uniform(&mut self, range: RangeInclusive<f64>) -> f64 {
        let (low, high) = range.into_inner();
        low * (high / low).powf(self.0.random())
    }

    /// A log-uniform whole number.
    pub fn count(&mut self, range: RangeInclusive<usize>) -> usize {
        let (low, high) = range.into_inner();
        self.log_uniform(low as f64..=high as f64).round() as usize
    }
}

/// Keeps the draws about one call independent of each other.
#[derive(Clone, Copy)]
pub enum Purpose {
    Arrival,
    Backoff,
    BadRoute,
    Failure,
    Id,
    Latency,
    Route,
    Members,
    Deadline,
}

/// Mixes each part in with one step of SplitMix64.
pub fn hash(seed: u64, purpose: Purpose, call: usize, attempt: u32) -> u64 {
    let parts = [seed, purpose as u64, call as u64, attempt.into()];
    parts.into_iter().fold(0, |state, part| {
        let x = (state ^ part).wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ (x >> 31)
    })
}

/// The top 53 bits as a number in `0.0..1.0`.
pub fn unit(bits: u64) -> f64 {
    (bits >> 11) as f64 / (1u64 << 53) as f64
}
