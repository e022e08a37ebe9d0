//! What happened during a call.

mod key;
#[cfg(feature = "tonic")]
pub(crate) mod metadata;

use std::fmt;

use http::{HeaderValue, Response};

pub(crate) use key::Key;

/// The account of one call: its attempts, why they stopped, and what the server may have done.
///
/// Read it from a response, an [`Error`](crate::Error) or a `Result` of them with
/// [`ReportExt::report`].
#[derive(Clone, PartialEq, Eq)]
pub struct Report {
    pub(crate) attempts: u32,
    pub(crate) stop: StopReason,
    pub(crate) processed: bool,
    /// Something before the final answer may have been processed, so that answer cannot vouch
    /// for the request being untouched.
    pub(crate) processed_earlier: bool,
    pub(crate) key: Option<HeaderValue>,
}

impl Report {
    /// Implied by a response that carries no report.
    pub(crate) const FIRST_TRY: Self = Self {
        attempts: 1,
        stop: StopReason::Succeeded,
        processed: true,
        processed_earlier: false,
        key: None,
    };

    pub(crate) fn stored_in(extensions: &http::Extensions) -> Self {
        extensions.get().cloned().unwrap_or(Self::FIRST_TRY)
    }

    /// How many times the request was handed to the client below. Zero if it was refused locally.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Why there was no further attempt.
    pub fn stop_reason(&self) -> StopReason {
        self.stop
    }

    /// Whether the server may have acted on any attempt.
    pub fn may_have_been_processed(&self) -> bool {
        self.processed
    }

    /// The idempotency key as it was sent, unless the call succeeded at once.
    ///
    /// Send it with a later request to resume the same operation.
    pub fn idempotency_key(&self) -> Option<&HeaderValue> {
        self.key.as_ref()
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("attempts", &self.attempts)
            .field("stop_reason", &self.stop)
            .field("may_have_been_processed", &self.processed)
            .field("keyed", &self.key.is_some())
            .finish()
    }
}

/// Why a call made no further attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StopReason {
    /// The last attempt succeeded.
    Succeeded,
    /// The classifier expects another try to end the same way.
    NotRetryable,
    /// The server may have acted, and nothing makes a repeat safe.
    NotSafeToRepeat,
    /// The request body outgrew the replay cap, or its source failed.
    BodyNotReplayable,
    /// Every allowed retry was made.
    RetriesExhausted,
    /// The dependency's retry budget is spent.
    BudgetExhausted,
    /// The server asked for a longer wait than is allowed.
    DelayTooLong,
    /// Another attempt could not start before the deadline.
    Deadline,
    /// An open circuit or a limiter refused the next attempt.
    Refused,
    /// The request said never to retry, or the stack has no retry layer.
    RetryDisabled,
    /// The call failed, and the fallback function supplied this response.
    FellBack,
}

impl StopReason {
    /// A short `snake_case` name, as used in events and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::NotRetryable => "not_retryable",
            Self::NotSafeToRepeat => "not_safe_to_repeat",
            Self::BodyNotReplayable => "body_not_replayable",
            Self::RetriesExhausted => "retries_exhausted",
            Self::BudgetExhausted => "budget_exhausted",
            Self::DelayTooLong => "delay_too_long",
            Self::Deadline => "deadline",
            Self::Refused => "refused",
            Self::RetryDisabled => "retry_disabled",
            Self::FellBack => "fell_back",
        }
    }
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Reads the [`Report`] of the call that produced a value.
pub trait ReportExt {
    /// The report of the call.
    fn report(&self) -> Report;
}

impl<B> ReportExt for Response<B> {
    fn report(&self) -> Report {
        Report::stored_in(self.extensions())
    }
}

impl<T: ReportExt, E: ReportExt> ReportExt for Result<T, E> {
    fn report(&self) -> Report {
        match self {
            Ok(response) => response.report(),
            Err(error) => error.report(),
        }
    }
}
