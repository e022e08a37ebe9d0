use std::sync::Arc;
use std::time::Duration;

use crate::call::{Naming, Shared, Slot};
use crate::check::{self, setting};
use crate::circuit_breaker::{CircuitBreakerHandle, CircuitBreakerLayer};
use crate::concurrency_limit::ConcurrencyLimitLayer;
use crate::rate_limit::RateLimitLayer;
use crate::telemetry::Event;
use crate::timeout::TimeoutLayer;

/// The dependency that all requests belong to, so that no header or URI can choose another.
const NAME: &str = "inbound";

/// Puts timeouts, limits and a circuit breaker in front of an axum `Router`, a tonic server
/// or any hyper service. It answers every request itself, so it needs no error handler.
///
/// ```
/// use std::time::Duration;
/// use axum::{Router, routing::get};
/// use tower_steady::{CircuitBreakerLayer, InboundLayer, RateLimitLayer};
///
/// let limits = InboundLayer::new()
///     .deadline(Duration::from_secs(10))
///     .rate_limit(RateLimitLayer::per_second(100).burst(20))
///     .circuit_breaker(CircuitBreakerLayer::new());
/// # #[cfg(feature = "axum")]
/// let app: Router = Router::new().route("/", get(async || "hello")).layer(limits);
/// ```
///
/// | Outcome | HTTP | gRPC | Handler ran |
/// |---|---|---|---|
/// | Over the rate limit | 429, `Retry-After` | `RESOURCE_EXHAUSTED`, pushback | no |
/// | Over the concurrency limit | 503, `Retry-After` | `RESOURCE_EXHAUSTED`, pushback | no |
/// | Circuit open | 503, `Retry-After` | `UNAVAILABLE`, pushback | no |
/// | Timed out | 504 | `DEADLINE_EXCEEDED` | perhaps |
///
/// Only answers given before the handler carry [`DidNotAct`](crate::DidNotAct). Nothing is retried.
///
/// All routes, connections and clones share one allowance and one circuit, under the dependency
/// name `inbound`. The hooks, classifiers and dependency names of a layer that you pass in apply
/// to the whole adapter.
#[derive(Clone, Debug)]
#[must_use]
pub struct InboundLayer(pub(super) Arc<Settings>);

/// Behind an `Arc`, because axum may call `layer()` for every request.
#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) timeout: Option<TimeoutLayer>,
    pub(super) deadline: Option<Duration>,
    pub(super) rate_limit: Option<RateLimitLayer>,
    pub(super) concurrency_limit: Option<ConcurrencyLimitLayer>,
    pub(super) breaker: Option<CircuitBreakerLayer>,
    pub(super) shared: Shared,
}

impl InboundLayer {
    /// Sets no limit, and only obeys and hands on a gRPC client's deadline.
    pub fn new() -> Self {
        let mut shared = Shared::default();
        shared.change(|shared| shared.naming = Naming::Fixed(NAME.into()));
        Self(Arc::new(Settings {
            timeout: None,
            deadline: None,
            rate_limit: None,
            concurrency_limit: None,
            breaker: None,
            shared,
        }))
    }

    /// Limits each request from its arrival to the end of its response body.
    ///
    /// The handler finds the [`Deadline`](crate::Deadline) in the request's extensions, and can
    /// pass it to its own calls. A client's `grpc-timeout` can shorten it, and never lengthen it.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn deadline(mut self, limit: Duration) -> Self {
        self.settings().deadline = Some(setting("deadline", check::time_limit(limit)));
        self
    }

    /// Limits the phases of each request, and leaves a moving upload or response alone.
    ///
    /// The layer's attempt limit is the time that the handler has for the response head.
    pub fn timeout(mut self, layer: TimeoutLayer) -> Self {
        self.settings().timeout = Some(layer);
        self
    }

    /// Refuses requests above the layer's rates: at once, unless it was given a
    /// [`max_wait`](RateLimitLayer::max_wait). What the handlers answer never changes the rates.
    pub fn rate_limit(mut self, mut layer: RateLimitLayer) -> Self {
        // A limiter's default wait suits a client. On a server it would pile up connections.
        if !layer.wait_chosen {
            layer = layer.fail_fast();
        }
        self.take_from_layer(Slot::RateLimit, &mut layer.shared);
        self.settings().rate_limit = Some(layer);
        self
    }

    /// Refuses requests while the layer's slots are taken: at once, unless it was given a
    /// [`max_wait`](ConcurrencyLimitLayer::max_wait).
    pub fn concurrency_limit(mut self, mut layer: ConcurrencyLimitLayer) -> Self {
        if !layer.wait_chosen {
            layer = layer.fail_fast();
        }
        self.take_from_layer(Slot::ConcurrencyLimit, &mut layer.shared);
        self.settings().concurrency_limit = Some(layer);
        self
    }

    /// Refuses requests while the handlers keep failing.
    ///
    /// It judges response heads only, and leaves out failures that follow a short `grpc-timeout`
    /// or a slow or broken upload.
    pub fn circuit_breaker(mut self, mut layer: CircuitBreakerLayer) -> Self {
        layer.breaker.judges_bodies = false;
        self.take_from_layer(Slot::Breaker, &mut layer.shared);
        self.settings().breaker = Some(layer);
        self
    }

    /// Calls `hook` with each [`Event`]. It runs inside the request, so keep it quick.
    pub fn on_event(mut self, hook: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        let hook = Arc::new(hook);
        (self.settings().shared).change(|shared| shared.observer.add_hook(hook));
        self
    }

    /// The handle on the circuit, if there is a circuit breaker.
    pub fn circuits(&self) -> Option<CircuitBreakerHandle> {
        self.0.breaker.as_ref().map(CircuitBreakerLayer::handle)
    }

    /// The rate limiter, if there is one, on which [`set_rates`](RateLimitLayer::set_rates) changes
    /// the live rates.
    pub fn rate_limiter(&self) -> Option<&RateLimitLayer> {
        self.0.rate_limit.as_ref()
    }

    fn take_from_layer(&mut self, slot: Slot, other: &mut Shared) {
        // An unnamed request would be keyed by its URI's host, which the client chooses.
        if let Naming::By(name_of) = other.naming.clone() {
            other.naming = Naming::By(Arc::new(move |head| {
                name_of(head).or_else(|| Some(NAME.to_owned()))
            }));
        }
        self.settings().shared.take_from_layer(slot, other);
    }

    fn settings(&mut self) -> &mut Settings {
        Arc::make_mut(&mut self.0)
    }
}

impl Default for InboundLayer {
    fn default() -> Self {
        Self::new()
    }
}
