//! What is known of an outage, from the circuit's opening until it closes.

use std::time::Duration;

use tokio::time::Instant;

use super::callers::Callers;
use super::machine::{Sample, Ticket};

/// Every call waits for an outage that is younger than this: a restart or a failover.
pub(super) const SHORT: Duration = Duration::from_secs(3);
/// A caller with three retries would have spent this many failures' time on them.
const RETRIES: u32 = 3;
/// A probe has passed once it has lasted this many times as long as any failure did, and this
/// much more for a new connection.
const OUTLASTS: (u32, Duration) = (4, Duration::from_millis(250));

/// How long a dependency's failures take to come back.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct FailureTime {
    slowest: Duration,
    /// Some were timeouts or broken bodies, so silence is no sign of health.
    unbounded: bool,
}

impl FailureTime {
    pub(super) fn record(&mut self, sample: &Sample) {
        self.slowest = self.slowest.max(sample.failed_after.unwrap_or_default());
        self.unbounded |= sample.failed_after.is_none();
    }

    /// The time after which an attempt that is still in flight is not going to fail this way.
    pub(super) fn outlasted_after(self) -> Option<Duration> {
        (!self.unbounded).then(|| self.slowest * OUTLASTS.0 + OUTLASTS.1)
    }

    pub(super) fn is_quick(self) -> bool {
        !self.unbounded && self.slowest * OUTLASTS.0 <= OUTLASTS.1
    }
}

#[derive(Debug)]
pub(super) struct Outage {
    since: Instant,
    /// A success that was sent after this one shows that the outage is over.
    pub(super) newest_failure: Ticket,
    pub(super) openings: u32,
    pub(super) period: Duration,
    pub(super) callers: Callers,
    /// How many first attempts have arrived. The last is the best probe, since jobs that are bad
    /// in themselves tend to be next to each other.
    pub(super) arrivals: u64,
}

impl Outage {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            since: now,
            newest_failure: Ticket(0),
            openings: 0,
            period: Duration::ZERO,
            callers: Callers::new(now),
            arrivals: 0,
        }
    }

    /// Slow failures make the evidence stale and the probes slow, so calls then wait longer.
    pub(super) fn short_until(&self, failures: FailureTime) -> Instant {
        self.since + SHORT + failures.slowest * RETRIES
    }
}
