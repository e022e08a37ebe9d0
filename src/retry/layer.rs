use std::sync::Arc;
use std::time::Duration;

use super::backoff::Backoff;
use super::buffer::{Buffered, Check};
use super::plan::Rules;
use super::policy::Policy;
use super::service::{RetryFuture, RetryService};
use crate::budget::{Accounts, Budget};
use crate::call::{Shared, repeat_setters, shared_setters};
use crate::classify::ResponseView;
use crate::service::{Attempt, AttemptFuture, Position, accessors, middleware};

/// Retries failed attempts with backoff, within a budget, and never sooner than the server asked.
///
/// A request is sent again only if its method is idempotent, it has a key from an
/// [`IdempotencyKeyLayer`](crate::IdempotencyKeyLayer) above, you declared it repeatable, it never
/// reached the server, or the server refused it and asked for it again. When retries end, the
/// caller gets the last real answer and its [`Report`](crate::Report).
///
/// Clones share their budgets.
#[derive(Clone, Debug)]
#[must_use]
pub struct RetryLayer {
    pub(crate) policy: Policy,
    pub(crate) shared: Shared,
}

impl RetryLayer {
    /// Three retries, with the default [`Backoff`] and [`Budget`].
    pub fn new() -> Self {
        let rules = Rules {
            max_retries: 3,
            max_throttled_retries: 10,
            backoff: Backoff::default(),
            max_server_delay: Duration::from_secs(120),
        };
        let policy = Policy {
            rules,
            accounts: Accounts::new(Budget::default()),
            replay_cap: crate::body::DEFAULT_REPLAY_CAP,
        };
        Self {
            policy,
            shared: Shared::default(),
        }
    }

    /// Sets how many times a call may be retried. Zero turns off every kind of retry.
    pub fn max_retries(mut self, retries: u32) -> Self {
        self.policy.rules.max_retries = retries;
        self
    }

    /// Sets how many throttled attempts do not count as retries, 10 by default.
    ///
    /// This applies while a [`RateLimitLayer`](crate::RateLimitLayer) below is pacing the call and
    /// the server is accepting others: the call is then waiting its turn, not failing.
    pub fn max_throttled_retries(mut self, retries: u32) -> Self {
        self.policy.rules.max_throttled_retries = retries;
        self
    }

    /// Sets the waits between attempts.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.policy.rules.backoff = backoff;
        self
    }

    /// Sets each dependency's retry budget.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.policy.accounts.budget = budget;
        self
    }

    /// Sets the longest wait that a server may ask for, 120 s by default. An answer that asks for
    /// more is returned at once.
    pub fn max_server_delay(mut self, limit: Duration) -> Self {
        self.policy.rules.max_server_delay = limit;
        self
    }

    /// Sets how much of a streamed request body is kept for replay, 4 MiB by default. A longer one
    /// is still sent once, whole.
    pub fn replay_cap(mut self, bytes: usize) -> Self {
        self.policy.replay_cap = bytes;
        self
    }

    /// Reads each 2xx body of up to `max_bytes` inside the attempt, and retries if it is cut off.
    ///
    /// Longer bodies, event streams and gRPC responses are passed on as streams.
    pub fn buffer_responses(self, max_bytes: usize) -> Self {
        self.response_classifier(Buffered {
            max_bytes,
            check: None,
        })
    }

    /// Like [`buffer_responses`](Self::buffer_responses), and also retries a body that `is_good`
    /// rejects.
    pub fn check_responses(
        self,
        max_bytes: usize,
        is_good: impl Fn(&ResponseView<'_>, &[u8]) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.response_classifier(Buffered {
            max_bytes,
            check: Some(Arc::new(is_good) as Check),
        })
    }

    repeat_setters!();
    shared_setters!();
}

impl Default for RetryLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl RetryLayer {
    fn compose<S>(&self, inner: S) -> RetryService<Arc<Policy>, S> {
        let policy = Arc::new(self.policy.clone());
        RetryService { policy, inner }
    }

    fn shared(&self) -> Option<&Shared> {
        Some(&self.shared)
    }

    fn position(&self) -> Option<Position> {
        Some(Position::Retry)
    }
}

middleware!(
    RetryLayer => Retry, replayed,
    RetryService<Arc<Policy>, Attempt<S>>,
    RetryFuture<Arc<Policy>, Attempt<S>, B, AttemptFuture<S, B, F, R>, R>,
);
accessors!(Retry, 0.inner.inner.inner);
