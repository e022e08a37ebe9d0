use std::time::Duration;

use super::service::TimeoutService;
use crate::call::{Limit, Limits, Shared};
use crate::check::{self, setting};
use crate::service::{Attempt, AttemptFuture, Position, accessors, middleware};

/// Ends calls that take too long, with an error that names the [`Phase`](crate::Phase).
///
/// Put it below retry and the circuit breaker, so that each attempt is timed and the breaker sees
/// it fail. For a deadline over all attempts, add [`whole_call`](Self::whole_call) at the top.
#[derive(Clone, Debug)]
#[must_use]
pub struct TimeoutLayer {
    pub(crate) limits: Limits,
    pub(crate) deadline: Option<Duration>,
}

impl TimeoutLayer {
    /// Limits each attempt to `attempt_timeout`, with the default idle and stall limits.
    ///
    /// # Panics
    ///
    /// If it is zero.
    #[track_caller]
    pub fn new(attempt_timeout: Duration) -> Self {
        Self::default().attempt_timeout(attempt_timeout)
    }

    /// Sets a deadline and no other limit.
    ///
    /// # Panics
    ///
    /// If it is zero.
    #[track_caller]
    pub fn whole_call(deadline: Duration) -> Self {
        Self {
            limits: Limits::NONE,
            ..Self::default()
        }
        .deadline(deadline)
    }

    /// Other default limits, such as those of the LLM preset.
    pub(crate) fn with_defaults(attempt: Duration, idle: Duration) -> Self {
        let limits = Limits {
            attempt: Limit::Default(attempt),
            idle: Limit::Default(idle),
            upload_stall: Limit::Default(Duration::from_secs(60)),
        };
        Self {
            limits,
            deadline: None,
        }
    }

    /// Limits the wait for the response head, counted from the end of a streamed upload. The wait
    /// for the inner service to be ready gets the same limit, separately.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn attempt_timeout(mut self, limit: Duration) -> Self {
        self.limits.attempt = Limit::Set(setting("attempt_timeout", check::time_limit(limit)));
        self
    }

    /// Limits everything below this layer: queues, attempts, waits and the response body.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn deadline(mut self, limit: Duration) -> Self {
        self.deadline = Some(setting("deadline", check::time_limit(limit)));
        self
    }

    /// Limits silence in the response body. Time counts only while the reader waits for the server.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn idle_timeout(mut self, limit: Duration) -> Self {
        self.limits.idle = Limit::Set(setting("idle_timeout", check::time_limit(limit)));
        self
    }

    /// Limits how long a streamed upload may make no progress.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn upload_stall_timeout(mut self, limit: Duration) -> Self {
        self.limits.upload_stall =
            Limit::Set(setting("upload_stall_timeout", check::time_limit(limit)));
        self
    }
}

/// 30 s for an attempt, and 60 s for an idle response body or a stalled upload.
impl Default for TimeoutLayer {
    fn default() -> Self {
        Self::with_defaults(Duration::from_secs(30), Duration::from_secs(60))
    }
}

impl TimeoutLayer {
    fn compose<S>(&self, inner: S) -> TimeoutService<Self, S> {
        let timeout = self.clone();
        TimeoutService { timeout, inner }
    }

    fn shared(&self) -> Option<&Shared> {
        None
    }

    fn position(&self) -> Option<Position> {
        match (self.limits == Limits::NONE, self.deadline) {
            (true, _) => Some(Position::Deadline),
            (false, None) => Some(Position::AttemptTimeout),
            // This needs its own call. In a shared one, the deadline would also apply to later
            // attempts of a layer above.
            (false, Some(_)) => None,
        }
    }
}

middleware!(
    TimeoutLayer => Timeout, replayed,
    TimeoutService<TimeoutLayer, Attempt<S>>,
    AttemptFuture<S, B, F, R>,
);
accessors!(Timeout, 0.inner.inner.inner);
