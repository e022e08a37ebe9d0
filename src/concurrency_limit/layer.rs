use std::sync::Arc;
use std::time::Duration;

use super::gate::Bulkhead;
use super::slots::Size;
use crate::call::{Shared, shared_setters};
use crate::check::{self, setting};
use crate::service::{Attempt, AttemptFuture, GateFuture, Gated, Position, accessors, middleware};
use crate::state::QueueLimits;

/// Limits the calls in flight to each [`Dependency`](crate::Dependency).
///
/// A call holds its slot until its response body ends or is dropped. Others wait in order of
/// [`Priority`](crate::Priority) and arrival, and are refused with
/// [`ErrorKind::Overloaded`](crate::ErrorKind::Overloaded) when the queue is full or their wait is over.
///
/// Clones share their slots.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConcurrencyLimitLayer {
    pub(crate) bulkhead: Bulkhead,
    /// `max_wait` was called, so even a value equal to the default is the user's choice.
    pub(crate) wait_chosen: bool,
    pub(crate) shared: Shared,
}

impl ConcurrencyLimitLayer {
    /// Allows `limit` calls at once.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn new(limit: u32) -> Self {
        Self::sized(Size::Fixed(setting("limit", check::positive(limit))))
    }

    /// Finds the limit from latency and from overload answers (429, 503, 504, 529 and timeouts).
    /// It starts at 20 and stays between 1 and 1,000.
    pub fn adaptive() -> Self {
        Self::adaptive_up_to(1000)
    }

    /// Like [`adaptive`](Self::adaptive), never going above `max_limit`.
    ///
    /// # Panics
    ///
    /// If `max_limit` is zero.
    #[track_caller]
    pub fn adaptive_up_to(max_limit: u32) -> Self {
        Self::sized(Size::AtMost(setting(
            "max_limit",
            check::positive(max_limit),
        )))
    }

    fn sized(size: Size) -> Self {
        let limits = QueueLimits {
            refuses_early: true,
            max_queue: 4096,
            max_wait: Duration::from_secs(30),
        };
        Self {
            bulkhead: Bulkhead {
                size,
                is_keyed: true,
                limits,
                queues: Arc::default(),
            },
            wait_chosen: false,
            shared: Shared::default(),
        }
    }

    /// Makes all calls share the slots and the queue, whatever their dependency.
    ///
    /// The requests of a [token source](crate::TokenLayer::new) have as many slots again, since the
    /// calls that wait for the token may hold all of these.
    pub fn unkeyed(mut self) -> Self {
        self.bulkhead.is_keyed = false;
        self
    }

    /// Sets the longest wait for a slot, 30 s by default. Keep it short to shed excess load.
    pub fn max_wait(mut self, limit: Duration) -> Self {
        self.bulkhead.limits.max_wait = limit;
        self.wait_chosen = true;
        self
    }

    /// Sets how many callers may wait for one dependency, 4,096 by default.
    pub fn max_queue(mut self, callers: usize) -> Self {
        self.bulkhead.limits.max_queue = callers;
        self
    }

    /// Refuses a call that would have to wait.
    pub fn fail_fast(self) -> Self {
        self.max_wait(Duration::ZERO)
    }

    shared_setters!();
}

impl ConcurrencyLimitLayer {
    fn compose<S>(&self, inner: S) -> Gated<Arc<Bulkhead>, S> {
        let gate = Some(Arc::new(self.bulkhead.clone()));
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
    ConcurrencyLimitLayer => ConcurrencyLimit, any,
    Gated<Arc<Bulkhead>, Attempt<S>>,
    GateFuture<Arc<Bulkhead>, Bulkhead, Attempt<S>, B, AttemptFuture<S, B, F, R>>,
);
accessors!(ConcurrencyLimit, 0.inner.inner.inner);
