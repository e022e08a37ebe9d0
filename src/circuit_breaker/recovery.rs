//! What a circuit remembers of its latest outage once it has closed.

use std::time::Duration;

use tokio::time::Instant;

use super::outage::SHORT;

/// How many of the calls that waited go in each millisecond. Sent all at once, thousands of calls
/// would overload an upstream that has just restarted, or all fail if it is down again.
const RELEASED_PER_MILLI: u64 = 4;
/// An outage that soon follows another is first probed after this fraction of that one's length.
const PROBES_PER_OUTAGE: u32 = 4;
/// The period doubles with each failed probe, and is back at the usual one after four.
const SHORTEST_PERIOD: Duration = Duration::from_millis(32);

#[derive(Debug)]
pub(super) struct Recovery {
    at: Instant,
    outage_lasted: Duration,
    released: u64,
}

impl Recovery {
    pub(super) fn new(opened: Instant, now: Instant) -> Self {
        Self {
            at: now,
            outage_lasted: now - opened,
            released: 0,
        }
    }

    /// How much longer the next of the calls that waited is to wait.
    pub(super) fn release(&mut self, now: Instant) -> Duration {
        let turn = Duration::from_millis(self.released / RELEASED_PER_MILLI).min(SHORT);
        self.released += 1;
        turn.saturating_sub(now - self.at)
    }

    /// The first open period for an outage that began at `opened`, if the upstream is flapping.
    /// The usual period would keep its circuit open for most of the time that it works.
    pub(super) fn period_if_flapping(&self, opened: Instant) -> Option<Duration> {
        (opened - self.at < SHORT)
            .then(|| (self.outage_lasted / PROBES_PER_OUTAGE).max(SHORTEST_PERIOD))
    }
}
