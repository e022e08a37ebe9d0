//! What happened during a call.

mod key;
pub(crate) mod metadata;
mod stop;

use std::fmt;
use std::sync::Arc;

use http::{HeaderValue, Response};

use crate::classify::Backpressure;

pub(crate) use key::Key;
pub use stop::StopReason;

/// The account of one call: its attempts, why they stopped, and what the server may have done.
///
/// Read it from a response, an [`Error`](crate::Error) or a `Result` of them with
/// [`ReportExt::report`].
#[derive(Clone, PartialEq, Eq)]
pub struct Report {
    pub(crate) attempts: u32,
    pub(crate) stop: StopReason,
    pub(crate) processed: bool,
    /// An earlier attempt or redirect hop may have been processed, whatever the final answer says.
    pub(crate) processed_earlier: bool,
    pub(crate) key: Option<HeaderValue>,
    pub(crate) backpressure: Option<Backpressure>,
    pub(crate) member: Option<Arc<str>>,
}

impl Report {
    /// Implied by a response that carries no report.
    pub(crate) const FIRST_TRY: Self = Self {
        attempts: 1,
        stop: StopReason::Succeeded,
        processed: true,
        processed_earlier: false,
        key: None,
        backpressure: None,
        member: None,
    };

    pub(crate) fn stored_in(extensions: &http::Extensions) -> Self {
        extensions.get().cloned().unwrap_or(Self::FIRST_TRY)
    }

    /// Says that the result is that of a request which followed this one, as after a redirect.
    pub(crate) fn follow_earlier_request(&mut self) {
        self.attempts = self.attempts.max(1);
        (self.processed, self.processed_earlier) = (true, true);
    }

    /// Like [`follow_earlier_request`](Self::follow_earlier_request), for a response.
    #[cold]
    pub(crate) fn note_earlier_request<B>(response: &mut Response<B>) {
        let stop = match response.status().as_u16() {
            ..400 => StopReason::Succeeded,
            _ => StopReason::RetryDisabled,
        };
        let report = response.extensions_mut().get_or_insert(Self {
            stop,
            ..Self::FIRST_TRY
        });
        report.follow_earlier_request();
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

    /// Whether the server may have acted on an attempt before the last, or on a request that it
    /// then redirected. The last answer may then be about that attempt's own effect, as when a
    /// conditional PUT gets 412 or a DELETE gets 404.
    pub fn earlier_attempt_may_have_been_processed(&self) -> bool {
        self.processed_earlier
    }

    /// The idempotency key as it was sent, unless the call succeeded at once.
    ///
    /// Send it with a later request to resume the same operation.
    pub fn idempotency_key(&self) -> Option<&HeaderValue> {
        self.key.as_ref()
    }

    /// The name of the member of a [`Pool`](crate::Pool) that gave this answer or error.
    pub fn member(&self) -> Option<&str> {
        self.member.as_deref()
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("attempts", &self.attempts)
            .field("stop_reason", &self.stop)
            .field("may_have_been_processed", &self.processed)
            .field(
                "earlier_attempt_may_have_been_processed",
                &self.processed_earlier,
            )
            .field("keyed", &self.key.is_some())
            .field("member", &self.member)
            .finish()
    }
}

/// Reads the [`Report`] of the call that produced a value. This trait is sealed.
pub trait ReportExt: Sealed {
    /// The report of the call.
    fn report(&self) -> Report;
}

/// Keeps other crates from implementing [`ReportExt`], so that it can gain methods.
pub trait Sealed {}

impl<B> Sealed for Response<B> {}
impl<T: Sealed, E: Sealed> Sealed for Result<T, E> {}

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
