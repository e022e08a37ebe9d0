use std::ops::RangeInclusive;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// Every choice in a scenario comes from here, so its seed brings it back.
pub struct Dice(StdRng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    pub fn roll(&mut self, range: RangeInclusive<u32>) -> u32 {
        self.0.random_range(range)
    }

    pub fn percent(&mut self, chance: u32) -> bool {
        self.roll(1..=100) <= chance
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.0.random_range(0..options.len())].clone()
    }

    pub fn millis(&mut self, range: RangeInclusive<u32>) -> Duration {
        Duration::from_millis(self.roll(range).into())
    }

    pub fn maybe<T>(&mut self, chance: u32, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.percent(chance).then(|| make(self))
    }

    pub fn bytes(&mut self, most: u32) -> Vec<u8> {
        (0..self.roll(0..=most)).map(|_| self.0.random()).collect()
    }
}
