//! Where one key's tokens come from: its own buckets and, in a fleet, the shared ones as well.

use std::time::Duration;

use tokio::time::Instant;

use super::bucket::{Buckets, Charge};
#[cfg(feature = "redis")]
use super::fleet::Member;
use super::rate::Rate;
use crate::state::{Evictable, Limiter, WaitQueue};

#[derive(Debug)]
pub(super) struct Tokens {
    buckets: Buckets,
    #[cfg(feature = "redis")]
    pub(super) member: Option<Box<Member>>,
}

impl Tokens {
    pub(super) fn new(rates: &[Rate], now: Instant) -> Self {
        Self {
            buckets: Buckets::new(rates, now),
            #[cfg(feature = "redis")]
            member: None,
        }
    }

    pub(super) fn set_rates(&mut self, rates: &[Rate], now: Instant) {
        self.buckets.set_rates(rates, now);
        #[cfg(feature = "redis")]
        if let Some(member) = &mut self.member {
            member.set_rates(rates, now);
        }
    }

    pub(super) fn settle(&mut self, unit: &str, estimate: f64, actual: f64, now: Instant) {
        self.buckets.settle(unit, estimate, actual, now);
        #[cfg(feature = "redis")]
        if let Some(member) = &mut self.member {
            member.adjust(unit, actual - estimate, now);
        }
    }

    pub(super) fn adjust(&mut self, unit: &str, extra: f64, now: Instant) {
        self.buckets.adjust(unit, extra, now);
        #[cfg(feature = "redis")]
        if let Some(member) = &mut self.member {
            member.adjust(unit, extra, now);
        }
    }
}

impl Limiter for Tokens {
    type Cost = Charge;

    #[inline]
    fn take(&mut self, now: Instant, charge: &Charge) -> Result<(), Duration> {
        #[cfg(feature = "redis")]
        if let Some(member) = &mut self.member {
            match self.buckets.forecast(now, charge, 0) {
                Duration::ZERO => member.take(now, charge)?,
                wait => return Err(wait),
            }
        }
        self.buckets.take(now, charge)
    }

    fn forecast(&self, now: Instant, charge: &Charge, ahead: usize) -> Duration {
        let own = self.buckets.forecast(now, charge, ahead);
        #[cfg(feature = "redis")]
        if let Some(member) = &self.member {
            return own.max(member.forecast(now, charge, ahead));
        }
        own
    }

    #[cfg(feature = "redis")]
    fn time_to_decide(&self) -> Duration {
        self.member
            .as_deref()
            .map_or(Duration::ZERO, Member::time_to_decide)
    }

    fn joined(&mut self, now: Instant, charge: &Charge) {
        self.buckets.joined(now, charge);
        #[cfg(feature = "redis")]
        if let Some(member) = &mut self.member {
            member.joined(now, charge);
        }
    }

    fn left(&mut self, charge: &Charge) {
        self.buckets.left(charge);
        #[cfg(feature = "redis")]
        if let Some(member) = &mut self.member {
            member.left(charge);
        }
    }
}

impl Evictable for WaitQueue<Tokens> {
    fn is_at_rest(&self, now: Instant) -> bool {
        self.read(|tokens| {
            #[cfg(feature = "redis")]
            if (tokens.member.as_ref()).is_some_and(|member| !member.is_at_rest(now)) {
                return false;
            }
            tokens.buckets.are_full(now)
        })
    }
}
