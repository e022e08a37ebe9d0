//! Arithmetic on Tokio's clock that cannot overflow.

use std::time::Duration;

use tokio::time::Instant;

/// Stands in for any longer wait: thirty years fits every platform's `Instant`.
pub(crate) const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

#[inline]
pub(crate) fn after(start: Instant, wait: Duration) -> Instant {
    start + wait.min(FOREVER)
}

/// Converts computed seconds, reading NaN and negative values as zero.
pub(crate) fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

pub(crate) fn scale(duration: Duration, factor: f64) -> Duration {
    seconds(duration.as_secs_f64() * factor)
}

/// Brings `limit` forward to the deadline, if there is one and it comes first.
#[inline]
pub(crate) fn within(deadline: Option<Instant>, limit: Instant) -> Instant {
    deadline.map_or(limit, |deadline| deadline.min(limit))
}

/// The earlier of two instants, where `None` means never.
#[inline]
pub(crate) fn earliest(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}
