use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use http::request::Parts;

use super::gate::{RateGate, Sharing};
use super::rate::Rate;
use crate::call::{Shared, shared_setters};
use crate::check::{self, setting};
use crate::quota::{Quota, QuotaGate};
use crate::service::{Attempt, AttemptFuture, GateFuture, Gated, Position, accessors, middleware};

/// Spaces calls out to a rate that you set, and slows further when the server throttles.
///
/// Callers wait in order of [`Priority`](crate::Priority) and arrival. One whose wait would pass
/// the wait limit or its deadline is refused at once, with the time to come back.
///
/// Clones and every service made from them share one allowance and one set of rates. Only
/// [`and`](Self::and) and [`burst`](Self::burst) part a clone from the rest, and give it its own.
#[derive(Clone, Debug)]
#[must_use]
pub struct RateLimitLayer {
    pub(crate) quota: QuotaGate,
    pub(crate) rate: RateGate,
    /// `max_wait` was called, so even a value equal to the default is the user's choice.
    pub(crate) wait_chosen: bool,
    pub(crate) shared: Shared,
}

impl RateLimitLayer {
    /// Sets no rate of its own, and only follows the server's quota.
    pub fn adaptive() -> Self {
        let limits = QuotaGate::DEFAULT_LIMITS;
        Self {
            quota: QuotaGate::new(limits),
            rate: RateGate::new(limits),
            wait_chosen: false,
            shared: Shared::default(),
        }
    }

    /// Allows each dependency `requests` per `period`, evenly spaced.
    ///
    /// # Panics
    ///
    /// If `requests` or `period` is zero.
    #[track_caller]
    pub fn new(requests: u64, period: Duration) -> Self {
        Self::adaptive().and(Rate::new(requests, period))
    }

    /// Like [`new`](Self::new), with a period of a second.
    #[track_caller]
    pub fn per_second(requests: u64) -> Self {
        Self::adaptive().and(Rate::per_second(requests))
    }

    /// Like [`new`](Self::new), with a period of a minute.
    #[track_caller]
    pub fn per_minute(requests: u64) -> Self {
        Self::adaptive().and(Rate::per_minute(requests))
    }

    /// Adds a limit that must hold as well.
    pub fn and(mut self, rate: Rate) -> Self {
        let mut rates = self.rate.rates();
        rates.push(rate);
        self.rate.start_afresh(rates);
        self
    }

    /// Sets the [burst](Rate::burst) of the rate that was added last.
    ///
    /// # Panics
    ///
    /// If `burst` is zero, or no rate has been set.
    #[track_caller]
    pub fn burst(mut self, burst: u64) -> Self {
        let burst = setting("burst", check::positive(burst));
        let mut rates = self.rate.rates();
        setting("burst", rates.last_mut().ok_or("needs a rate to apply to")).burst = burst;
        self.rate.start_afresh(rates);
        self
    }

    /// Replaces all rates on the live limiter, for every clone and for callers already waiting.
    pub fn set_rates(&self, rates: impl IntoIterator<Item = Rate>) {
        self.rate.set_rates(rates.into_iter().collect());
    }

    /// Gives each value of `key_of` its own allowance, in place of each dependency. Only a hash
    /// of the key is kept.
    pub fn key_by<K: Hash>(mut self, key_of: impl Fn(&Parts) -> K + Send + Sync + 'static) -> Self {
        self.rate.sharing = Sharing::By(Arc::new(key_of));
        self
    }

    /// Makes all calls share one allowance, whatever their dependency.
    pub fn unkeyed(mut self) -> Self {
        self.rate.sharing = Sharing::All;
        self
    }

    /// Holds the rates over all the processes of a fleet, in place of this one alone. A pause that
    /// a server asks of one process then holds them all.
    #[cfg(feature = "redis")]
    pub fn fleet(mut self, fleet: crate::fleet::Fleet) -> Self {
        self.quota.fleet = Some(Arc::new(crate::quota::Pauses::new(fleet.clone())));
        self.rate.fleet = Some(Arc::new(fleet));
        self
    }

    /// Counts a request that has no [`Cost`](crate::Cost) as `cost_of` requests.
    pub fn cost_by(mut self, cost_of: impl Fn(&Parts) -> u64 + Send + Sync + 'static) -> Self {
        self.rate.cost_by = Some(Arc::new(cost_of));
        self
    }

    /// Sets the longest wait in the queue, 5 minutes by default.
    pub fn max_wait(mut self, limit: Duration) -> Self {
        self.rate.limits.max_wait = limit;
        self.quota.limits.max_wait = limit;
        self.wait_chosen = true;
        self
    }

    /// Sets how many callers may wait for one allowance, 65,536 by default.
    pub fn max_queue(mut self, callers: usize) -> Self {
        self.rate.limits.max_queue = callers;
        self.quota.limits.max_queue = callers;
        self
    }

    /// Refuses a call that would have to wait, with the time to come back.
    pub fn fail_fast(self) -> Self {
        self.max_wait(Duration::ZERO)
    }

    /// Sets whether the server's throttling and quota headers slow calls down. They do by default.
    pub fn follow_server(mut self, follow: bool) -> Self {
        self.quota.enabled = follow;
        self
    }

    /// Splits the server's quota further than by dependency and credential: by model or route, or
    /// by a credential that is not recognised. Only a hash of the key is kept.
    pub fn quota_by<K: Hash>(
        mut self,
        key_of: impl Fn(&Parts) -> K + Send + Sync + 'static,
    ) -> Self {
        self.quota.quota_by = Some(Arc::new(key_of));
        self
    }

    /// Follows a quota that is advertised in headers this crate does not know. `read` is called
    /// for every response. Add it once for each quota.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tower_steady::rate_limit::{Quota, RateLimitLayer};
    ///
    /// // Shopify sends "used/size", and frees two calls a second.
    /// let layer = RateLimitLayer::adaptive().quota_format(|headers| {
    ///     let text = headers.get("x-shopify-shop-api-call-limit")?.to_str().ok()?;
    ///     let (used, size) = text.split_once('/')?;
    ///     let (used, size): (u32, u64) = (used.parse().ok()?, size.parse().ok()?);
    ///     let quota = Quota::new(size.saturating_sub(used.into()), Duration::from_millis(500) * used);
    ///     Some(quota.limit(size).refills_steadily())
    /// });
    /// ```
    pub fn quota_format(
        mut self,
        read: impl Fn(&HeaderMap) -> Option<Quota> + Send + Sync + 'static,
    ) -> Self {
        self.quota.formats.add(Arc::new(read));
        self
    }

    shared_setters!();

    /// If this layer shares its buckets with `old`, replaces it with a clone of `new`. It keeps any
    /// `max_wait`, `max_queue` or `follow_server` in which it differed from `old`.
    pub(crate) fn follow_replacement(&mut self, old: &Self, new: &Self) {
        if !self.rate.shares_allowance_with(&old.rate) {
            return;
        }
        let (own, inherited) = (self.rate.limits, old.rate.limits);
        let mut next = new.clone();
        if own.max_wait != inherited.max_wait {
            next = next.max_wait(own.max_wait);
        }
        if own.max_queue != inherited.max_queue {
            next = next.max_queue(own.max_queue);
        }
        if self.quota.enabled != old.quota.enabled {
            next = next.follow_server(self.quota.enabled);
        }
        *self = next;
    }
}

impl RateLimitLayer {
    fn compose<S>(&self, inner: S) -> Gated<Arc<QuotaGate>, FixedRate<S>> {
        let gate = Some(Arc::new(self.rate.clone()));
        let inner = Gated { gate, inner };
        let gate = (self.quota.enabled).then(|| Arc::new(self.quota.clone()));
        Gated { gate, inner }
    }

    fn shared(&self) -> Option<&Shared> {
        Some(&self.shared)
    }

    fn position(&self) -> Option<Position> {
        Some(Position::Gate)
    }
}

type FixedRate<S> = Gated<Arc<RateGate>, S>;
type FixedRateFuture<S, B, F> = GateFuture<Arc<RateGate>, RateGate, S, B, F>;

middleware!(
    RateLimitLayer => RateLimit, any,
    Gated<Arc<QuotaGate>, FixedRate<Attempt<S>>>,
    GateFuture<
        Arc<QuotaGate>, QuotaGate, FixedRate<Attempt<S>>, B,
        FixedRateFuture<Attempt<S>, B, AttemptFuture<S, B, F, R>>,
    >,
);
accessors!(RateLimit, 0.inner.inner.inner.inner);
