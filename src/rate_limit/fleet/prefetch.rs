//! The tokens that one process has drawn from one shared bucket.

use std::time::Duration;

use tokio::time::Instant;

use crate::clock;
use crate::fleet::{Name, TokenGrant, TokenRequest};
use crate::rate_limit::bucket::{Charge, EPSILON};
use crate::rate_limit::rate::Rate;

/// A batch is at most this many seconds of the whole rate, which bounds how far a fleet runs ahead.
const LARGEST_BATCH: f64 = 0.02;
/// A batch is also at most this many seconds of this process's recent use, so that few tokens
/// expire.
const BATCH_LASTS: f64 = 0.1;
/// Unused tokens are dropped after this many seconds, or idle processes would save up a burst.
const TOKEN_TTL: f64 = 0.25;
/// How long the last known level is used to compute waits. It goes stale, since other processes can
/// give tokens back.
const LEVEL_TRUSTED: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Prefetched {
    pub(super) bucket: Name,
    pub(super) rate: Rate,
    /// Tokens granted and not yet spent. While the shared bucket is in debt, some may not be used
    /// yet.
    tokens: f64,
    expires: Instant,
    /// The shared bucket's level in the store's last reply, which came at `heard`.
    level: f64,
    heard: Instant,
    last_batch: f64,
    /// The costs of those waiting.
    queued: f64,
    /// Corrections that the store has not been told.
    unreported: f64,
}

impl Prefetched {
    pub(super) fn new(bucket: Name, rate: Rate, now: Instant) -> Self {
        Self {
            bucket,
            rate,
            tokens: 0.0,
            expires: now,
            level: f64::INFINITY,
            heard: now,
            last_batch: 0.0,
            queued: 0.0,
            unreported: 0.0,
        }
    }

    fn cost(&self, charge: &Charge) -> f64 {
        charge.in_unit(self.rate.unit.as_deref()) as f64
    }

    /// The unexpired tokens. None expire while a call is queued, since it may be waiting for
    /// another of its rates.
    pub(super) fn held(&self, now: Instant) -> f64 {
        if self.queued > 0.0 || now < self.expires {
            self.tokens
        } else {
            0.0
        }
    }

    fn level(&self, now: Instant) -> f64 {
        self.level + (now - self.heard).as_secs_f64() * self.rate.per_second_f64()
    }

    /// The level from which `cost` may go. As in a local bucket, what exceeds the burst is owed.
    fn threshold(&self, now: Instant, cost: f64) -> f64 {
        cost.min(self.rate.burst as f64) - self.held(now)
    }

    pub(super) fn covers(&self, now: Instant, charge: &Charge) -> bool {
        self.held(now) >= self.cost(charge)
    }

    /// The least that `charge` must wait, in seconds, as far as is known.
    pub(super) fn wait(&self, now: Instant, charge: &Charge) -> f64 {
        let cost = self.cost(charge);
        let is_known = self.covers(now, charge) || now < self.heard + LEVEL_TRUSTED;
        let wait = (self.threshold(now, cost) - self.level(now)) / self.rate.per_second_f64();
        if cost > 0.0 && is_known && wait > EPSILON {
            wait
        } else {
            0.0
        }
    }

    pub(super) fn spend(&mut self, now: Instant, charge: &Charge) {
        self.tokens = self.held(now) - self.cost(charge);
    }

    /// An order for what `charge` lacks and a batch besides, to be due within `max_wait`.
    pub(super) fn order(
        &mut self,
        now: Instant,
        charge: &Charge,
        max_wait: Duration,
    ) -> TokenRequest {
        let (cost, held, per_second) = (
            self.cost(charge),
            self.held(now),
            self.rate.per_second_f64(),
        );
        let recent_use = self.last_batch / (now - self.heard).as_secs_f64().max(EPSILON);
        let batch = (recent_use * BATCH_LASTS)
            .min(self.last_batch * 2.0)
            .max(self.queued - held)
            .min(per_second * LARGEST_BATCH);
        let lacking = cost - held;
        let at_least = lacking.max(batch.floor());
        TokenRequest {
            // Add room for the batch, or the bucket would overflow during a round trip to the
            // store.
            capacity: self.rate.burst as f64 + (at_least - lacking),
            lowest_level: self.threshold(now, cost) - max_wait.as_secs_f64() * per_second,
            at_least,
            at_most: at_least.max(self.queued - held),
            ..self.report()
        }
    }

    /// An order for no tokens, which passes on corrections and shows that the store answers.
    pub(super) fn report(&mut self) -> TokenRequest {
        TokenRequest {
            bucket: self.bucket,
            per_second: self.rate.per_second_f64(),
            capacity: self.rate.burst as f64,
            correction: std::mem::take(&mut self.unreported),
            lowest_level: 0.0,
            at_least: 0.0,
            at_most: 0.0,
        }
    }

    pub(super) fn receive(&mut self, now: Instant, order: &TokenRequest, delivery: TokenGrant) {
        let held = self.held(now);
        // Debt that other processes have added since must not delay tokens that were already
        // granted.
        let is_only_a_report = order.at_least == 0.0 && held > 0.0;
        self.level = if is_only_a_report {
            delivery.level.max(self.level(now))
        } else {
            delivery.level
        };
        self.heard = now;
        if delivery.tokens > 0.0 {
            let per_second = self.rate.per_second_f64();
            let due = (-delivery.level).max(0.0) / per_second;
            let ttl = TOKEN_TTL.max(order.at_least / per_second);
            self.expires = clock::after(now, clock::seconds(due + ttl));
            self.tokens = held + delivery.tokens;
            self.last_batch = delivery.tokens;
        }
    }

    pub(super) fn adjust(&mut self, unit: &str, extra: f64) {
        if (self.rate.unit.as_deref()).is_some_and(|own| own.eq_ignore_ascii_case(unit)) {
            self.unreported += extra.min(self.rate.amount.max(self.rate.burst) as f64);
        }
    }

    pub(super) fn has_corrections(&self) -> bool {
        self.unreported != 0.0
    }

    pub(super) fn joined(&mut self, now: Instant, charge: &Charge) {
        self.tokens = self.held(now);
        self.queued += self.cost(charge);
    }

    pub(super) fn left(&mut self, charge: &Charge) {
        self.queued = (self.queued - self.cost(charge)).max(0.0);
    }
}
