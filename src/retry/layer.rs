use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use super::backoff::Backoff;
use super::buffer::{Buffered, Check};
use super::plan::Rules;
use super::policy::Policy;
use super::resume::{Borrowed, Owned, Resend};
use super::service::{RetryFuture, RetryService};
use crate::budget::{Accounts, Budget};
use crate::call::{Shared, repeat_setters, shared_setters};
use crate::classify::ResponseView;
use crate::service::{Attempt, AttemptFuture, Boxed, Position, accessors, middleware};

/// Retries failed attempts with backoff, within a budget, and never sooner than the server asked.
///
/// A request is sent again only if its method is idempotent, it has a key from an
/// [`IdempotencyKeyLayer`](crate::IdempotencyKeyLayer) above, you declared it repeatable, it never
/// reached the server, or the server refused it and asked for it again. When retries end, the
/// caller gets the last real answer and its [`Report`](crate::Report).
///
/// A download that breaks is [resumed](Self::resume_downloads).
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
            is_count_chosen: false,
            max_throttled_retries: 10,
            backoff: Backoff::default(),
            max_server_delay: Duration::from_secs(120),
        };
        let policy = Policy {
            rules,
            accounts: Accounts::new(Budget::default()),
            replay_cap: crate::body::DEFAULT_REPLAY_CAP,
            resume_downloads: true,
        };
        Self {
            policy,
            shared: Shared::default(),
        }
    }

    /// Sets how many times a call may be retried. Zero turns off every kind of retry.
    pub fn max_retries(mut self, retries: u32) -> Self {
        self.policy.rules.max_retries = retries;
        self.policy.rules.is_count_chosen = true;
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
    /// is still sent once, whole. [`Body::file`](crate::Body::file) and
    /// [`Body::from_fn`](crate::Body::from_fn) are retried at any size.
    pub fn replay_cap(mut self, bytes: usize) -> Self {
        self.policy.replay_cap = bytes;
        self
    }

    /// Sets whether a download that breaks or goes idle is resumed. It is by default.
    ///
    /// The response to a GET needs a `Content-Length` and a strong validator. The rest is asked for
    /// with `Range` and `If-Range`, and the caller reads one unbroken body. If the answer is not
    /// certain to be the next bytes of the same version, the body ends with its original error.
    ///
    /// Every byte that arrives renews the retry count, and for 10 s after a break, requests that
    /// fail are retried beyond it, in case the server is restarting.
    ///
    /// As reqwest middleware, the layer needs `ResumeDownloads` on the client.
    pub fn resume_downloads(mut self, resume: bool) -> Self {
        self.policy.resume_downloads = resume;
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
    fn compose<S>(&self, inner: S) -> Boxed<RetryService<Owned, S>> {
        let policy = Owned(Arc::new((self.policy.clone(), self.shared.clone())));
        let inner = RetryService { policy, inner };
        Boxed { inner }
    }

    /// The service for one call. `resend` is given `inner` if a download may have to be resumed.
    #[inline(always)]
    pub(crate) fn compose_borrowed<S, B, F>(
        &self,
        inner: S,
        resend: F,
    ) -> RetryService<Borrowed<'_, F>, S>
    where
        F: Fn(&S) -> Option<Resend<B>>,
    {
        let policy = Borrowed(&self.policy, resend);
        RetryService { policy, inner }
    }

    /// Makes one call on a service that may be borrowed.
    #[cfg(feature = "reqwest")]
    pub(crate) fn serve<B: Send + 'static, S: crate::service::Inner<B>>(
        &self,
        service: crate::dependency::ServiceId,
        request: crate::call::Outgoing<B>,
        inner: Attempt<S>,
        resend: impl Fn(&S) -> Option<Resend<B>> + Clone + Send,
    ) -> impl Future<Output = crate::call::CallResult<S::Body>> + Send {
        let call = crate::service::begin(self.shared(), service, &request.head);
        let resend = move |below: &Attempt<S>| resend(&below.inner);
        let mut composed = self.compose_borrowed(inner, resend);
        crate::service::send(call, request, &mut composed)
    }

    fn shared(&self) -> Option<&Shared> {
        Some(&self.shared)
    }

    fn position(&self) -> Option<Position> {
        Some(Position::Retry)
    }
}

middleware!(
    @tower RetryLayer => Retry, [crate::ReplayBody], [], B::Sent, B::into_replay,
    Boxed<RetryService<Owned, Attempt<S>>>,
    Pin<Box<RetryFuture<Owned, Attempt<S>, B, AttemptFuture<S, B, F, R>, R>>>,
);
accessors!(Retry, 0.inner.inner.inner.inner);
