//! Where one key's tokens come from: its own buckets and, in a fleet, the shared ones as well.

use std::time::Duration;

use tokio::time::Instant;

use super::bucket::{Buckets, Charge};
use super::fleet::Member;
use super::rate::Rate;
use crate::state::{Evictable, Line, Meter};

#[derive(Debug)]
pub(super) struct Supply {
    buckets: Buckets,
    pub(super) member: Option<Box<Member>>,
}

impl Supply {
    pub(super) fn new(rates: &[Rate], now: Instant) -> Self {
        Self {
            buckets: Buckets::new(rates, now),
            member: None,
        }
    }

    pub(super) fn set_rates(&mut self, rates: &[Rate], now: Instant) {
        self.buckets.set_rates(rates, now);
        if let Some(member) = &mut self.member {
            member.set_rates(rates, now);
        }
    }

    pub(super) fn settle(&mut self, unit: &str, estimate: f64, actual: f64, now: Instant) {
        self.buckets.settle(unit, estimate, actual, now);
        if let Some(member) = &mut self.member {
            member.adjust(unit, actual - estimate, now);
        }
    }

    pub(super) fn adjust(&mut self, unit: &str, extra: f64, now: Instant) {
        self.buckets.adjust(unit, extra, now);
        if let Some(member) = &mut self.member {
            member.adjust(unit, extra, now);
        }
    }
}

impl Meter for Supply {
    type Cost = Charge;

    #[inline]
    fn take(&mut self, now: Instant, charge: &Charge) -> Result<(), Duration> {
        if let Some(member) = &mut self.member {
            match self.buckets.forecast(now, charge, 0) {
                Duration::ZERO => member.take(now, charge)?,
                wait => return Err(wait),
            }
        }
        self.buckets.take(now, charge)
    }

    fn forecast(&self, now: Instant, charge: &Charge, ahead: usize) -> Duration {
        let shared = self
            .member
            .as_ref()
            .map(|member| member.forecast(now, charge, ahead));
        (self.buckets.forecast(now, charge, ahead)).max(shared.unwrap_or_default())
    }

    fn time_to_decide(&self) -> Duration {
        self.member
            .as_deref()
            .map_or(Duration::ZERO, Member::time_to_decide)
    }

    fn joined(&mut self, now: Instant, charge: &Charge) {
        self.buckets.joined(now, charge);
        if let Some(member) = &mut self.member {
            member.joined(now, charge);
        }
    }

    fn left(&mut self, charge: &Charge) {
        self.buckets.left(charge);
        if let Some(member) = &mut self.member {
            member.left(charge);
        }
    }
}

impl Evictable for Line<Supply> {
    fn is_at_rest(&self, now: Instant) -> bool {
        self.read(|Supply { buckets, member }| {
            buckets.are_full(now) && member.as_ref().is_none_or(|member| member.is_at_rest(now))
        })
    }
}
