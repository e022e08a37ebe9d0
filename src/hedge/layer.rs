use std::sync::Arc;
use std::time::Duration;

use super::service::{Delay, HedgeFuture, HedgeService, Hedger};
use crate::budget::{Accounts, Budget};
use crate::call::{Shared, repeat_setters, shared_setters};
use crate::check::{self, setting};
use crate::service::{Attempt, AttemptFuture, Position, accessors, middleware};

/// Sends a second attempt when the first is slow. The first good answer wins, and the other
/// attempt is cancelled.
///
/// Only requests that are repeatable or carry an honoured idempotency key are hedged, and only once
/// their body is complete. Put it below retry and above the circuit breaker.
///
/// Clones share their budgets and latencies.
#[derive(Clone, Debug)]
#[must_use]
pub struct HedgeLayer {
    pub(crate) hedger: Hedger,
    pub(crate) shared: Shared,
}

impl HedgeLayer {
    /// Hedges at the 96th percentile, which leaves room in the default budget.
    pub fn new() -> Self {
        Self::at_percentile(0.96)
    }

    /// Hedges an attempt that has been running for `delay`.
    pub fn after(delay: Duration) -> Self {
        Self::with(Delay::Fixed(delay))
    }

    /// Hedges an attempt that is slower than this share, such as 0.99, of the dependency's recent
    /// answers. Nothing is hedged until there have been 50.
    ///
    /// # Panics
    ///
    /// If `percentile` is not above 0 and at most 1.
    #[track_caller]
    pub fn at_percentile(percentile: f64) -> Self {
        Self::with(Delay::Percentile(
            setting("percentile", check::fraction(percentile)),
            Arc::default(),
        ))
    }

    fn with(delay: Delay) -> Self {
        let accounts = Accounts::new(Budget::new(0.05, 20).per_second(0.0));
        Self {
            hedger: Hedger { delay, accounts },
            shared: Shared::default(),
        }
    }

    /// Sets each dependency's budget. By default there is one hedge per 20 successes, with a
    /// reserve of 20.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.hedger.accounts.budget = budget;
        self
    }

    repeat_setters!();
    shared_setters!();
}

impl Default for HedgeLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl HedgeLayer {
    fn compose<S>(&self, inner: S) -> HedgeService<Arc<Hedger>, S> {
        let hedger = Some(Arc::new(self.hedger.clone()));
        HedgeService { hedger, inner }
    }

    fn shared(&self) -> Option<&Shared> {
        Some(&self.shared)
    }

    fn position(&self) -> Option<Position> {
        Some(Position::Hedge)
    }
}

middleware!(
    HedgeLayer => Hedge, replayed,
    HedgeService<Arc<Hedger>, Attempt<S>>,
    HedgeFuture<Arc<Hedger>, Attempt<S>, B, AttemptFuture<S, B, F, R>, R>,
);
accessors!(Hedge, 0.inner.inner.inner);
