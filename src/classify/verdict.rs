use std::time::Duration;

/// What an attempt says about the upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Health {
    /// It is working, even if it rejected this request.
    Success,
    /// It is failing. Counts towards opening the circuit.
    Failure,
    /// It wants fewer requests. Slows the other calls that share the quota.
    Throttled,
    /// Nothing either way.
    Neutral,
}

/// The meaning of one attempt's result.
///
/// It answers three separate questions: whether another try is worthwhile and this one was
/// possibly processed, how healthy the upstream is, and whether the server named a delay.
///
/// A worthwhile retry is still made only when it is safe: when the request is repeatable, or when
/// the verdict says that it was not processed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Verdict {
    pub(crate) retry: bool,
    pub(crate) processed: bool,
    /// The server asked for the request again, which makes a repeat safe.
    pub(crate) invited: bool,
    /// The caller did not get what they asked for, whatever the upstream's health.
    pub(crate) rejected: bool,
    /// An earlier attempt with the same key is still running, and its answer can be waited for.
    pub(crate) in_progress: bool,
    /// Read it through [`refuses_credential`](Self::refuses_credential).
    pub(super) credential_refused: bool,
    pub(crate) health: Health,
    pub(crate) delay: Option<Duration>,
    pub(crate) backpressure: Option<Backpressure>,
}

/// A layer further down will make the next attempt wait for the server's quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Backpressure {
    /// The server has recently accepted other calls on this quota, so a retry is likely to succeed
    /// in its turn.
    pub(crate) accepting: bool,
}

impl Verdict {
    /// A layer turned the attempt away.
    pub(crate) const REFUSED: Self = Self::permanent()
        .with_health(Health::Neutral)
        .with_processed(false);

    /// A working upstream will not serve this credential: it is wrong, or its credit is spent.
    pub(crate) const CREDENTIAL_REFUSED: Self = Self {
        credential_refused: true,
        ..Self::permanent().with_processed(false)
    };

    /// What the default rules make of an error, for testing a classifier. `Error::from` reads a
    /// client's boxed error as the layers do.
    pub fn of_error(error: &crate::Error) -> Self {
        super::default::error(error)
    }

    /// The call is done.
    pub const fn success() -> Self {
        Self {
            retry: false,
            processed: true,
            invited: false,
            rejected: false,
            in_progress: false,
            credential_refused: false,
            health: Health::Success,
            delay: None,
            backpressure: None,
        }
    }

    /// A working upstream turned the request down for good, as with a 404.
    pub const fn permanent() -> Self {
        Self {
            rejected: true,
            ..Self::success()
        }
    }

    /// The upstream failed, perhaps after acting, and another try may work, as with a 503.
    pub const fn transient() -> Self {
        Self {
            retry: true,
            health: Health::Failure,
            ..Self::permanent()
        }
    }

    /// The upstream refused to act because of the rate of requests, as with a 429.
    pub const fn throttled() -> Self {
        Self {
            processed: false,
            health: Health::Throttled,
            ..Self::transient()
        }
    }

    /// Sets whether another try is worthwhile.
    pub const fn with_retry(self, retry: bool) -> Self {
        Self { retry, ..self }
    }

    /// Sets whether the server may have acted. Saying `false` allows any request to be repeated.
    pub const fn with_processed(self, processed: bool) -> Self {
        Self {
            processed,
            invited: false,
            ..self
        }
    }

    /// Sets what the attempt says about the upstream.
    pub const fn with_health(self, health: Health) -> Self {
        Self { health, ..self }
    }

    /// Sets the time that the server asked us to stay away.
    pub const fn with_delay(self, delay: Option<Duration>) -> Self {
        Self { delay, ..self }
    }

    /// Whether another try is worthwhile.
    pub const fn should_retry(&self) -> bool {
        self.retry
    }

    /// Whether the server may have acted on this attempt.
    pub const fn may_have_been_processed(&self) -> bool {
        self.processed
    }

    /// What the attempt says about the upstream.
    pub const fn health(&self) -> Health {
        self.health
    }

    /// The time that the server asked us to stay away.
    pub const fn delay(&self) -> Option<Duration> {
        self.delay
    }

    #[inline]
    pub(crate) fn is_success(&self) -> bool {
        !self.rejected && !self.retry && self.health == Health::Success
    }

    /// Whether the answer says that this credential is refused or spent. No wait will help, but a
    /// service with another credential may, if the request is safe to send again.
    pub(crate) fn refuses_credential(&self) -> bool {
        self.credential_refused && !self.retry
    }

    pub(crate) fn asks_to_wait(&self) -> bool {
        self.health == Health::Throttled || self.delay.is_some()
    }

    /// Whether even a request that is not repeatable may be sent again.
    pub(crate) fn permits_repeat(&self) -> bool {
        !self.processed || self.invited
    }
}
