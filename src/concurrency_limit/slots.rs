//! The slots of one dependency.

use std::time::Duration;

use tokio::time::Instant;

use super::search::{Sample, Search};
use crate::body::{BodyEnd, BodyWatcher};
use crate::clock;
use crate::state::{Evictable, Limiter, WaitQueue};

#[derive(Clone, Copy, Debug)]
pub(super) enum Size {
    Fixed(u32),
    AtMost(u32),
}

#[derive(Debug)]
enum Limit {
    Fixed(u32),
    Adaptive(Search),
}

#[derive(Debug)]
pub(super) struct Slots {
    taken: u32,
    limit: Limit,
}

impl Slots {
    pub(super) fn new(size: Size) -> Self {
        let limit = match size {
            Size::Fixed(limit) => Limit::Fixed(limit),
            Size::AtMost(max) => Limit::Adaptive(Search::new(max)),
        };
        Self { taken: 0, limit }
    }

    /// The round that an attempt sent now belongs to, if the limit adapts.
    pub(super) fn round(&self) -> Option<u64> {
        match &self.limit {
            Limit::Fixed(_) => None,
            Limit::Adaptive(search) => Some(search.round_number()),
        }
    }

    pub(super) fn record(&mut self, round: u64, sample: Sample) {
        if let Limit::Adaptive(search) = &mut self.limit {
            search.record(round, sample);
        }
    }

    pub(super) fn release(&mut self) {
        self.taken -= 1;
    }
}

impl Limiter for Slots {
    type Cost = ();

    fn take(&mut self, _: Instant, (): &()) -> Result<(), Duration> {
        match &mut self.limit {
            Limit::Fixed(limit) if self.taken < *limit => {}
            Limit::Adaptive(search) if self.taken < search.limit() => {
                search.note_in_flight(self.taken + 1)
            }
            // No timer is needed: releasing a slot wakes the first waiter.
            _ => return Err(clock::FOREVER),
        }
        self.taken += 1;
        Ok(())
    }

    fn forecast(&self, _: Instant, (): &(), _: usize) -> Duration {
        Duration::ZERO
    }
}

impl BodyWatcher for WaitQueue<Slots> {
    fn ended(&self, _: u64, _: BodyEnd<'_>) {
        self.update(Slots::release);
    }
}

impl Evictable for WaitQueue<Slots> {
    fn is_at_rest(&self, _: Instant) -> bool {
        self.read(|slots| slots.taken == 0)
    }
}
