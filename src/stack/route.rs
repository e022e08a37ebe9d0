//! How one route differs from the rest of its dependency.

use std::time::Duration;

use super::layer::ResilienceLayer;
use super::pattern::Pattern;
use super::route_limits::RouteLimits;
use crate::call::{Shared, Slot, repeat_setters, shared_setters};
use crate::check::{self, setting};
use crate::circuit_breaker::CircuitBreakerLayer;
use crate::concurrency_limit::ConcurrencyLimitLayer;
use crate::fallback::FallbackLayer;
use crate::hedge::HedgeLayer;
use crate::idempotency::IdempotencyKeyLayer;
use crate::rate_limit::RateLimitLayer;
use crate::retry::RetryLayer;

/// Settings for some of a dependency's requests, for [`ResilienceLayer::route`].
///
/// A route inherits whatever it does not set from that layer, its host. It shares the host's rate,
/// slots, circuit, retry budget and what is known of the server's quota.
///
/// ```
/// use std::time::Duration;
/// use tower_steady::{RateLimitLayer, ResilienceLayer, Route};
///
/// let layer = ResilienceLayer::new()
///     .deadline(Duration::from_secs(20))
///     .rate_limit(RateLimitLayer::per_second(50))
///     .route(Route::new("POST /v1/search").repeatable().deadline(Duration::from_secs(2)))
///     .route(
///         Route::new("/v1/exports")
///             .no_deadline()
///             .no_retry()
///             .rate_limit(RateLimitLayer::per_minute(6)),
///     );
/// ```
///
/// The classifiers, hooks and repeatable requests of a layer that you pass in apply to the route
/// alone. Its dependency names do not apply, since a route belongs to its host's dependency.
#[derive(Clone, Debug)]
#[must_use]
pub struct Route {
    pub(super) pattern: Pattern,
    deadline: Setting<Duration>,
    attempt_timeout: Option<Duration>,
    idle_timeout: Option<Duration>,
    upload_stall_timeout: Option<Duration>,
    keys: Setting<IdempotencyKeyLayer>,
    retry: Setting<RetryLayer>,
    breaker: Option<CircuitBreakerLayer>,
    hedge: Setting<HedgeLayer>,
    fallback: Setting<FallbackLayer>,
    limits: RouteLimits,
    inherits_repeatable: bool,
    shared: Shared,
}

#[derive(Clone, Debug)]
enum Setting<T> {
    Inherited,
    Off,
    Own(T),
}

impl<T: Clone> Setting<T> {
    fn apply(
        &self,
        mut layer: ResilienceLayer,
        set: fn(ResilienceLayer, T) -> ResilienceLayer,
        unset: fn(&mut ResilienceLayer),
    ) -> ResilienceLayer {
        match self {
            Self::Inherited => {}
            Self::Off => unset(&mut layer),
            Self::Own(own) => layer = set(layer, own.clone()),
        }
        layer
    }
}

impl Route {
    /// The requests that `pattern` matches, with nothing changed yet.
    ///
    /// | Pattern | Matches |
    /// |---|---|
    /// | `/v1/exports` | that path and those below it, but not `/v1/exports-old` |
    /// | `POST /v1/exports` | the same, with that method |
    /// | `DELETE` | every request with that method |
    /// | `/users/{id}/avatar`, `/users/*/avatar` | any one segment in that place |
    /// | `shop.Shop`, `shop.Shop/GetItem` | a gRPC service, or one of its methods |
    ///
    /// # Panics
    ///
    /// If `pattern` is none of these.
    #[track_caller]
    pub fn new(pattern: &str) -> Self {
        Self::matching(setting("route", Pattern::parse(pattern)))
    }

    pub(super) fn matching(pattern: Pattern) -> Self {
        Self {
            pattern,
            deadline: Setting::Inherited,
            attempt_timeout: None,
            idle_timeout: None,
            upload_stall_timeout: None,
            keys: Setting::Inherited,
            retry: Setting::Inherited,
            breaker: None,
            hedge: Setting::Inherited,
            fallback: Setting::Inherited,
            limits: RouteLimits::default(),
            inherits_repeatable: true,
            shared: Shared::default(),
        }
    }

    /// Replaces the limit on the whole call, with a shorter or a longer one.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn deadline(mut self, limit: Duration) -> Self {
        self.deadline = Setting::Own(setting("deadline", check::time_limit(limit)));
        self
    }

    /// Lifts the host's deadline. One that comes with the request still holds.
    pub fn no_deadline(mut self) -> Self {
        self.deadline = Setting::Off;
        self
    }

    /// Replaces the limit on each attempt.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn attempt_timeout(mut self, limit: Duration) -> Self {
        self.attempt_timeout = Some(setting("attempt_timeout", check::time_limit(limit)));
        self
    }

    /// Lets an attempt wait for the response head until the deadline, if there is one.
    pub fn no_attempt_timeout(self) -> Self {
        self.attempt_timeout(Duration::MAX)
    }

    /// Replaces the limit on silence in the response body.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn idle_timeout(mut self, limit: Duration) -> Self {
        self.idle_timeout = Some(setting("idle_timeout", check::time_limit(limit)));
        self
    }

    /// Lets the response body stay silent until the deadline, if there is one.
    pub fn no_idle_timeout(self) -> Self {
        self.idle_timeout(Duration::MAX)
    }

    /// Replaces the limit on a streamed upload that makes no progress.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn upload_stall_timeout(mut self, limit: Duration) -> Self {
        self.upload_stall_timeout = Some(setting("upload_stall_timeout", check::time_limit(limit)));
        self
    }

    /// Lets a streamed upload stall until the deadline, if there is one.
    pub fn no_upload_stall_timeout(self) -> Self {
        self.upload_stall_timeout(Duration::MAX)
    }

    /// Says that this route honours `Idempotency-Key`: POST and PATCH get one, and are retried.
    pub fn idempotency_keys(self) -> Self {
        self.idempotency_keys_with(IdempotencyKeyLayer::new())
    }

    /// Like [`idempotency_keys`](Self::idempotency_keys), with another header name or kind of key.
    pub fn idempotency_keys_with(mut self, layer: IdempotencyKeyLayer) -> Self {
        self.keys = Setting::Own(layer);
        self
    }

    /// Says that this route does not honour the keys that the rest of its host does.
    pub fn no_idempotency_keys(mut self) -> Self {
        self.keys = Setting::Off;
        self
    }

    /// Withdraws what the host, and this route so far, declared repeatable. Idempotent methods and
    /// requests with a key are still retried.
    pub fn not_repeatable(mut self) -> Self {
        self.inherits_repeatable = false;
        self.shared.clear_repeatable();
        self
    }

    /// Replaces the retry layer, and with it the retry budget.
    pub fn retry(mut self, mut layer: RetryLayer) -> Self {
        self.shared.take_from_layer(Slot::Retry, &mut layer.shared);
        self.retry = Setting::Own(layer);
        self
    }

    /// Turns retries off. Hedging and failover have switches of their own.
    pub fn no_retry(mut self) -> Self {
        self.retry = Setting::Off;
        self
    }

    /// Gives the route a circuit of its own for each dependency, in place of the host's.
    ///
    /// [`ResilienceLayer::circuits`] covers it, and its [`Dependency`](crate::Dependency) names the
    /// route.
    pub fn circuit_breaker(mut self, mut layer: CircuitBreakerLayer) -> Self {
        self.shared
            .take_from_layer(Slot::Breaker, &mut layer.shared);
        layer.keep_to_route(self.pattern.to_string().into());
        self.breaker = Some(layer);
        self
    }

    /// Adds rates that hold as well as the host's. A call that waits for them takes nothing from
    /// the host meanwhile. They hold over the host's fleet, if it has one and the layer has no other.
    ///
    /// The layer's [`max_wait`](RateLimitLayer::max_wait), if you set one, covers the route's waits
    /// for the host's rate too. Otherwise the host's applies to both.
    ///
    /// # Panics
    ///
    /// If the layer was told how to follow the server's quota, which is the host's to say.
    #[track_caller]
    pub fn rate_limit(mut self, mut layer: RateLimitLayer) -> Self {
        let quota = &layer.quota;
        let only_rates = quota.enabled && quota.quota_by.is_none() && quota.formats.is_empty();
        let rule =
            "of a route must leave `follow_server`, `quota_by` and `quota_format` to its host";
        setting("rate_limit", check::require(only_rates, (), rule));
        self.shared
            .take_from_layer(Slot::RateLimit, &mut layer.shared);
        self.limits.rate = Some(layer);
        self
    }

    /// Frees the route from the host's rates. Its own, and the server's quota, still hold.
    pub fn no_host_rate_limit(mut self) -> Self {
        self.limits.skips_host_rate = true;
        self
    }

    /// Adds a concurrency limit that holds as well as the host's. Its `max_wait` applies as in
    /// [`rate_limit`](Self::rate_limit).
    pub fn concurrency_limit(mut self, mut layer: ConcurrencyLimitLayer) -> Self {
        self.shared
            .take_from_layer(Slot::ConcurrencyLimit, &mut layer.shared);
        self.limits.slots = Some(layer);
        self
    }

    /// Frees the route from the host's concurrency limit. Its own still holds.
    pub fn no_host_concurrency_limit(mut self) -> Self {
        self.limits.skips_host_slots = true;
        self
    }

    /// Adds hedging, or replaces the host's.
    pub fn hedge(mut self, mut layer: HedgeLayer) -> Self {
        self.shared.take_from_layer(Slot::Hedge, &mut layer.shared);
        self.hedge = Setting::Own(layer);
        self
    }

    /// Turns hedging off.
    pub fn no_hedge(mut self) -> Self {
        self.hedge = Setting::Off;
        self
    }

    /// Adds failover or a fallback response, or replaces the host's.
    pub fn fallback(mut self, mut layer: FallbackLayer) -> Self {
        self.shared
            .take_from_layer(Slot::Fallback, &mut layer.shared);
        self.fallback = Setting::Own(layer);
        self
    }

    /// Turns failover and the fallback response off.
    pub fn no_fallback(mut self) -> Self {
        self.fallback = Setting::Off;
        self
    }

    repeat_setters!();
    shared_setters!(unnamed);

    /// The route's own rate limiter, on which [`set_rates`](RateLimitLayer::set_rates) changes the
    /// live rates.
    pub fn rate_limiter(&self) -> Option<&RateLimitLayer> {
        self.limits.rate.as_ref()
    }

    /// The host's settings with this route's changes. The result shares its state with the host and
    /// the route, so building it again resets no limit or circuit.
    pub(super) fn over(&self, host: &ResilienceLayer) -> ResilienceLayer {
        use ResilienceLayer as L;

        let mut layer = host.clone();
        layer.overrides = Default::default();
        layer = (self.deadline).apply(layer, L::deadline, |layer| layer.timeout.deadline = None);
        layer = self
            .attempt_timeout
            .into_iter()
            .fold(layer, L::attempt_timeout);
        layer = self.idle_timeout.into_iter().fold(layer, L::idle_timeout);
        layer = (self.upload_stall_timeout.into_iter()).fold(layer, L::upload_stall_timeout);
        layer = (self.keys).apply(layer, L::idempotency_keys_with, |layer| layer.keys = None);
        layer = self.retry.apply(layer, L::retry, |layer| {
            layer.retry = layer.retry.clone().max_retries(0);
        });
        layer = self
            .hedge
            .apply(layer, L::hedge, |layer| layer.hedger = None);
        layer = (self.fallback).apply(layer, L::fallback, |layer| layer.alternatives = None);
        if let Some(mut breaker) = self.breaker.clone() {
            breaker.share_circuits_of(&host.breaker);
            layer = layer.circuit_breaker(breaker);
        }
        self.limits.apply(&self.pattern, &mut layer);
        if !self.inherits_repeatable {
            layer.shared.clear_repeatable();
        }
        layer.shared.change(|own| *own = self.shared.clone());
        layer.shared.observer = host.shared.observer.with_route(&self.shared.observer);
        layer
    }
}
