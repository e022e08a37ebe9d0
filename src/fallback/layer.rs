use std::sync::Arc;

use http::Response;

use super::alternatives::{Alternatives, Failure};
use super::failover::Failover;
use super::service::{FallbackFuture, FallbackService};
use crate::body::Body;
use crate::call::{Shared, repeat_setters, shared_setters};
use crate::service::{Attempt, AttemptFuture, Position, accessors, middleware};

/// Gives a call that failed to other services in order, and then to a function.
///
/// A call has failed when its dependency is failing, throttling or cut off; an answer such as a
/// 404 stands. Every call starts at the primary, so with a circuit breaker below, calls go straight
/// to the alternatives during an outage and return when it ends.
///
/// A request that may have been processed fails over only if it is repeatable. An idempotency key
/// is not enough, since the other service has never seen it.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct FallbackLayer {
    pub(crate) alternatives: Alternatives,
    pub(crate) shared: Shared,
}

impl FallbackLayer {
    /// A layer with no alternatives yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a service, to be tried after those already added.
    pub fn fail_over(mut self, alternative: Failover) -> Self {
        Arc::make_mut(&mut self.alternatives.services).push(alternative);
        self
    }

    /// Supplies a response when no service could. `None` lets the failure through.
    ///
    /// The response's report says [`StopReason::FellBack`](crate::StopReason::FellBack).
    pub fn respond_with(
        mut self,
        respond: impl Fn(&Failure<'_>) -> Option<Response<Body>> + Send + Sync + 'static,
    ) -> Self {
        self.alternatives.respond = Some(Arc::new(respond));
        self
    }

    repeat_setters!();
    shared_setters!();
}

impl FallbackLayer {
    fn compose<S>(&self, inner: S) -> FallbackService<Arc<Alternatives>, S> {
        let alternatives = Some(Arc::new(self.alternatives.clone()));
        FallbackService {
            alternatives,
            inner,
        }
    }

    fn shared(&self) -> Option<&Shared> {
        Some(&self.shared)
    }

    fn position(&self) -> Option<Position> {
        Some(Position::Fallback)
    }
}

middleware!(
    FallbackLayer => Fallback, replayed,
    FallbackService<Arc<Alternatives>, Attempt<S>>,
    FallbackFuture<Arc<Alternatives>, B, AttemptFuture<S, B, F, R>, R>,
);
accessors!(Fallback, 0.inner.inner.inner);
