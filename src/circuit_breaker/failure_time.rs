//! When a dependency began to fail, and how long its failures take to come back.

use std::time::Duration;

use tokio::time::Instant;

/// A probe has passed once it has lasted this many times as long as any failure did.
const OUTLASTS: u32 = 4;
/// A probe is given this much longer, since it may need a new connection.
const TO_CONNECT: Duration = Duration::from_millis(250);

/// Covers the failures since the dependency was last healthy.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct FailureTime {
    first: Option<Instant>,
    slowest: Duration,
    /// Some were hangs or broken bodies, so an attempt still in flight may yet fail.
    unbounded: bool,
}

impl FailureTime {
    /// `took` is `None` for a broken body, or a timeout that shows a hang.
    pub(super) fn record(&mut self, took: Option<Duration>, now: Instant) {
        self.first.get_or_insert(now);
        self.slowest = self.slowest.max(took.unwrap_or_default());
        self.unbounded |= took.is_none();
    }

    pub(super) fn first(self) -> Option<Instant> {
        self.first
    }

    /// Leaves out hangs and broken bodies.
    pub(super) fn slowest(self) -> Duration {
        self.slowest
    }

    pub(super) fn is_unbounded(self) -> bool {
        self.unbounded
    }

    /// The time after which an attempt that is still in flight is not going to fail this way.
    /// An upstream that flaps gets less time to connect, or it could be down again by then.
    pub(super) fn outlasted_after(self, flapping_period: Option<Duration>) -> Option<Duration> {
        let to_connect = flapping_period.map_or(TO_CONNECT, |period| TO_CONNECT.min(period / 4));
        (!self.unbounded).then(|| self.slowest * OUTLASTS + to_connect)
    }
}
