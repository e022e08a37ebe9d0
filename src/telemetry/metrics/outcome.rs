//! How a whole call ended.

use crate::classify::{Health, Verdict};
use crate::error::{Error, ErrorKind};
use crate::report::StopReason;

#[derive(Clone, Copy)]
pub(super) enum CallOutcome {
    Success,
    Rejected,
    Throttled,
    Failure,
    Timeout,
    Refused,
    Fallback,
    /// The caller dropped the call before it ended.
    Cancelled,
}

impl CallOutcome {
    /// The values of the `outcome` label, in the order of the variants.
    pub(super) const LABELS: [&str; 8] = [
        "success",
        "rejected",
        "throttled",
        "failure",
        "timeout",
        "refused",
        "fallback",
        "cancelled",
    ];

    #[inline]
    pub(super) fn of(verdict: &Verdict, stop: Option<StopReason>, error: Option<&Error>) -> Self {
        use ErrorKind::*;
        match error.map(Error::kind) {
            Some(Timeout) => Self::Timeout,
            Some(
                CircuitOpen | RateLimited | Overloaded | NoMember | ShuttingDown | Token | Refused,
            ) => Self::Refused,
            Some(Request) => Self::Rejected,
            Some(_) => Self::Failure,
            None if stop == Some(StopReason::FellBack) => Self::Fallback,
            None if verdict.is_success() => Self::Success,
            None if verdict.health == Health::Throttled => Self::Throttled,
            None if verdict.health == Health::Failure || verdict.retry => Self::Failure,
            None => Self::Rejected,
        }
    }
}
