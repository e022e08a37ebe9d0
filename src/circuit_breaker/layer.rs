use std::sync::Arc;
use std::time::Duration;

use super::circuit::Circuits;
use super::gate::Breaker;
use super::handle::CircuitBreakerHandle;
use super::rules::Rules;
use super::window::Span;
use crate::call::{Shared, shared_setters};
use crate::check::{self, setting};
use crate::service::{Attempt, AttemptFuture, GateFuture, Gated, Position, accessors, middleware};

/// Keeps a circuit for each [`Dependency`](crate::Dependency), and sends it nothing but probes
/// while it is open.
///
/// Alone, it refuses the other calls at once. Below a [`RetryLayer`](crate::RetryLayer) and in the
/// preset they [wait](Self::max_wait) for a short outage to end.
///
/// Each call is judged once, when its response body ends. Throttling, local refusals and calls
/// that the caller drops count neither way.
///
/// Clones share their circuits, and a circuit keeps the settings of the clone that first used it.
#[derive(Clone, Debug)]
#[must_use]
pub struct CircuitBreakerLayer {
    pub(crate) breaker: Breaker,
    pub(crate) shared: Shared,
}

impl CircuitBreakerLayer {
    /// Opens when 20 attempts in a row have failed, in the order that they were sent, and holds
    /// back only the routes or credentials that failed until that is 32. It lets a probe
    /// through after 0.5 s, or sooner if the upstream flaps, growing to every 1.25 s, and closes
    /// when one succeeds.
    pub fn new() -> Self {
        Self {
            breaker: Breaker {
                rules: Arc::default(),
                circuits: Arc::new(Circuits::new()),
                judges_bodies: true,
            },
            shared: Shared::default(),
        }
    }

    /// The handle on this layer's circuits.
    pub fn handle(&self) -> CircuitBreakerHandle {
        CircuitBreakerHandle::new(self.breaker.circuits.clone())
    }

    /// Opens after this many failures in a row. They are counted as they end, on any
    /// route. Call [`failure_rate`](Self::failure_rate) too for both rules.
    ///
    /// # Panics
    ///
    /// If `failures` is zero.
    #[track_caller]
    pub fn consecutive_failures(mut self, failures: u32) -> Self {
        self.rules().consecutive_failures =
            Some(setting("consecutive_failures", check::positive(failures)));
        self
    }

    /// Opens when this share of the calls in the window failed, on any route. The window is the
    /// last 30 calls by default. Setting a window or a minimum without a rate means 80%.
    ///
    /// # Panics
    ///
    /// If `rate` is not above 0 and at most 1.
    #[track_caller]
    pub fn failure_rate(mut self, rate: f64) -> Self {
        self.rules().failure_rate = Some(setting("failure_rate", check::fraction(rate)));
        self
    }

    /// Also opens when a share `rate` of the calls in the window took longer than `threshold` to
    /// answer. A slow probe then counts as failed.
    ///
    /// # Panics
    ///
    /// If `threshold` is zero, or `rate` is not above 0 and at most 1.
    #[track_caller]
    pub fn slow_calls(mut self, threshold: Duration, rate: f64) -> Self {
        let threshold = setting("slow_calls", check::time_limit(threshold));
        self.rules().slow_calls = Some((threshold, setting("slow_calls", check::fraction(rate))));
        self
    }

    /// Measures rates over this many calls, in the order that they were sent. One that is still
    /// in flight has not failed.
    ///
    /// # Panics
    ///
    /// If `calls` is zero.
    #[track_caller]
    pub fn window_calls(mut self, calls: u32) -> Self {
        self.rules().window = Span::Calls(setting("window_calls", check::positive(calls)));
        self.rules().window_chosen = true;
        self
    }

    /// Measures rates over the calls that ended within this time.
    ///
    /// # Panics
    ///
    /// If `length` is zero.
    #[track_caller]
    pub fn window_time(mut self, length: Duration) -> Self {
        self.rules().window = Span::Time(setting("window_time", check::time_limit(length)));
        self.rules().window_chosen = true;
        self
    }

    /// Sets how many calls the window must hold before a rate counts. A full window always does.
    ///
    /// # Panics
    ///
    /// If `calls` is zero.
    #[track_caller]
    pub fn minimum_calls(mut self, calls: u32) -> Self {
        self.rules().minimum_calls = setting("minimum_calls", check::positive(calls));
        self.rules().window_chosen = true;
        self
    }

    /// Stays open for exactly this long each time.
    pub fn open_for(mut self, period: Duration) -> Self {
        self.rules().open_period = (period, period);
        self.rules().period_chosen = true;
        self.rules().jittered = false;
        self
    }

    /// Stays open for `first`, doubling after each failed probe up to `longest`. Jitter shortens
    /// each period by up to a quarter.
    ///
    /// # Panics
    ///
    /// If `longest` is shorter than `first`.
    #[track_caller]
    pub fn open_for_growing(mut self, first: Duration, longest: Duration) -> Self {
        let periods = check::require(first <= longest, (first, longest), "must not shrink");
        self.rules().open_period = setting("open_for_growing", periods);
        self.rules().period_chosen = true;
        self.rules().jittered = true;
        self
    }

    /// Sets how many probes may run at once while half-open.
    ///
    /// # Panics
    ///
    /// If `probes` is zero.
    #[track_caller]
    pub fn probes(mut self, probes: u32) -> Self {
        self.rules().probes = setting("probes", check::positive(probes));
        self
    }

    /// Sets how long a probe holds its slot, 5 s by default. It is not cancelled then; one whose
    /// response is still streaming counts as a success.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn probe_timeout(mut self, limit: Duration) -> Self {
        self.rules().probe_timeout = setting("probe_timeout", check::time_limit(limit));
        self
    }

    /// Sets how many probes must succeed to close the circuit.
    ///
    /// # Panics
    ///
    /// If `successes` is zero.
    #[track_caller]
    pub fn close_after(mut self, successes: u32) -> Self {
        self.rules().close_after = setting("close_after", check::positive(successes));
        self
    }

    /// Sets the longest that a call waits for the circuit over all its attempts. The default is
    /// 30 s plus the time that a failure takes, and zero refuses at once.
    ///
    /// Only a batch waits that long, since refusals would drain its queue of jobs. A server's calls
    /// wait for the next few probes, and in a long outage most are refused at once. No call waits if
    /// it has no retry layer above or has a fallback, nor for a circuit that was forced open or
    /// stays open for over 3 s at a time.
    pub fn max_wait(mut self, limit: Duration) -> Self {
        self.rules().max_wait = Some(limit);
        self
    }

    shared_setters!();

    /// Keeps its own rules, but lists its circuits with those of `other`.
    pub(crate) fn share_circuits_of(&mut self, other: &Self) {
        self.breaker.circuits = other.breaker.circuits.clone();
    }

    /// Keeps its circuits apart from those that serve the rest of each dependency.
    pub(crate) fn keep_to_route(&mut self, pattern: Arc<str>) {
        self.rules().route = Some(pattern);
    }

    fn rules(&mut self) -> &mut Rules {
        Arc::make_mut(&mut self.breaker.rules)
    }
}

impl Default for CircuitBreakerLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl CircuitBreakerLayer {
    fn compose<S>(&self, inner: S) -> Gated<Arc<Breaker>, S> {
        let gate = Some(Arc::new(self.breaker.clone()));
        Gated { gate, inner }
    }

    fn shared(&self) -> Option<&Shared> {
        Some(&self.shared)
    }

    fn position(&self) -> Option<Position> {
        Some(Position::Gate)
    }
}

middleware!(
    CircuitBreakerLayer => CircuitBreaker, any,
    Gated<Arc<Breaker>, Attempt<S>>,
    GateFuture<Arc<Breaker>, Breaker, Attempt<S>, B, AttemptFuture<S, B, F, R>>,
);
accessors!(CircuitBreaker, 0.inner.inner.inner);
