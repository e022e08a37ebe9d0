use std::time::Duration;

use super::verdict::Verdict;
use super::view::ResponseView;
use crate::error::Error;

/// Refines the verdict on a response. Closures with the signature of
/// [`classify`](Self::classify) implement it.
pub trait ClassifyResponse: Send + Sync + 'static {
    /// Returns `verdict`, which comes from the default rules and earlier classifiers, or a better one.
    fn classify(&self, response: &ResponseView<'_>, verdict: Verdict) -> Verdict;

    /// Asks to see more of the body before classifying.
    ///
    /// It is asked first with no body and again after each chunk, until it returns `None` or a
    /// limit is reached. By default the bodies of 4xx and 5xx responses are read, up to
    /// [`LookAhead::ERROR_BODY`].
    fn look_ahead(&self, response: &ResponseView<'_>) -> Option<LookAhead> {
        response.is_error().then_some(LookAhead::ERROR_BODY)
    }
}

impl<F> ClassifyResponse for F
where
    F: Fn(&ResponseView<'_>, Verdict) -> Verdict + Send + Sync + 'static,
{
    fn classify(&self, response: &ResponseView<'_>, verdict: Verdict) -> Verdict {
        self(response, verdict)
    }
}

/// Refines the verdict on an error. Closures with the signature of [`classify`](Self::classify)
/// implement it.
pub trait ClassifyError: Send + Sync + 'static {
    /// Returns `verdict`, which comes from the default rules and earlier classifiers, or a better
    /// one. The client's own error is the [`source`](std::error::Error::source) of `error`.
    fn classify(&self, error: &Error, verdict: Verdict) -> Verdict;
}

impl<F> ClassifyError for F
where
    F: Fn(&Error, Verdict) -> Verdict + Send + Sync + 'static,
{
    fn classify(&self, error: &Error, verdict: Verdict) -> Verdict {
        self(error, verdict)
    }
}

/// The limits on reading a body for a classifier. Reading stops at whichever is passed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LookAhead {
    pub(crate) max_bytes: usize,
    pub(crate) max_time: Duration,
    /// The body so far has no LLM content, and the attempt fails if it still has none at
    /// `max_time`.
    pub(super) awaits_first_token: bool,
}

impl LookAhead {
    /// 16 KiB or one second, which is ample for an error message.
    pub const ERROR_BODY: Self = Self::new(16 * 1024, Duration::from_secs(1));

    /// At most `max_bytes`, for at most `max_time` from the response head.
    pub const fn new(max_bytes: usize, max_time: Duration) -> Self {
        Self {
            max_bytes,
            max_time,
            awaits_first_token: false,
        }
    }

    #[cfg(feature = "llm")]
    pub(crate) const fn first_token(max_bytes: usize, max_time: Duration) -> Self {
        Self {
            awaits_first_token: true,
            ..Self::new(max_bytes, max_time)
        }
    }

    pub(super) fn widest(self, other: Self) -> Self {
        Self {
            max_bytes: self.max_bytes.max(other.max_bytes),
            max_time: self.max_time.max(other.max_time),
            awaits_first_token: self.awaits_first_token || other.awaits_first_token,
        }
    }
}
