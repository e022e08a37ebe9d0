use super::event::EventKind;
use crate::report::StopReason;
use crate::state::Counters;

/// Totals over every service made from one [`ResilienceLayer`](crate::ResilienceLayer).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Requests handed to the client below, first tries included.
    pub attempts: u64,
    /// Attempts that were planned after a failure.
    pub retries: u64,
    /// Calls that succeeded on a retry.
    pub retries_succeeded: u64,
    /// Calls that ended in a transient failure. A permanent one, such as a 404, is
    /// not counted.
    pub calls_given_up: u64,
}

#[derive(Debug, Default)]
pub(crate) struct StatsCounters(Counters<4>);

impl StatsCounters {
    #[inline]
    pub(super) fn count(&self, kind: EventKind) {
        let field = match kind {
            EventKind::Attempt { .. } => 0,
            EventKind::Retry { .. } => 1,
            EventKind::Recovered { .. } => 2,
            EventKind::GaveUp { reason, .. } if reason != StopReason::NotRetryable => 3,
            _ => return,
        };
        self.0.increment(field);
    }

    pub(crate) fn read(&self) -> Stats {
        let [attempts, retries, retries_succeeded, calls_given_up] = self.0.read();
        Stats {
            attempts,
            retries,
            retries_succeeded,
            calls_given_up,
        }
    }
}
