//! When a dependency began to fail, and how long its failures take to come back.

use std::time::Duration;

use tokio::time::Instant;

/// A probe has passed once it has lasted this many times as long as any failure did, and this
/// much more for a new connection.
const OUTLASTS: (u32, Duration) = (4, Duration::from_millis(250));

/// Covers the failures since the dependency was last healthy.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct FailureTime {
    first: Option<Instant>,
    slowest: Duration,
    /// Some were timeouts or broken bodies, so an attempt still in flight may yet fail.
    unbounded: bool,
}

impl FailureTime {
    /// `took` is `None` for a timeout or a broken body.
    pub(super) fn record(&mut self, took: Option<Duration>, now: Instant) {
        self.first.get_or_insert(now);
        self.slowest = self.slowest.max(took.unwrap_or_default());
        self.unbounded |= took.is_none();
    }

    pub(super) fn first(self) -> Option<Instant> {
        self.first
    }

    /// Leaves out timeouts and broken bodies.
    pub(super) fn slowest(self) -> Duration {
        self.slowest
    }

    pub(super) fn is_unbounded(self) -> bool {
        self.unbounded
    }

    /// The time after which an attempt that is still in flight is not going to fail this way.
    pub(super) fn outlasted_after(self) -> Option<Duration> {
        (!self.unbounded).then(|| self.slowest * OUTLASTS.0 + OUTLASTS.1)
    }
}
