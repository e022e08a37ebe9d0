use std::time::Duration;

use http::Response;
use tokio::time::Instant;

use super::state::Call;
use crate::body::{ReadAhead, Replay, ResponseBody};
use crate::classify::Verdict;
use crate::error::{BoxError, Error};
use crate::grpc;
use crate::report::Report;
use crate::telemetry::Cause;

/// How much of a failed response's body is buffered, since the caller gets it if no later attempt
/// is sent.
const KEPT_BYTES: usize = 256 * 1024;
/// That body is read until the next attempt is due, within these bounds.
const READ_TIME: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(1));

pub(crate) type CallResult<R> = Result<Response<ResponseBody<R>>, Error>;

/// A result and its verdict, for a layer that holds it while it makes another attempt.
pub(crate) struct Outcome<R> {
    pub(crate) result: CallResult<R>,
    pub(crate) verdict: Verdict,
}

impl<R> Outcome<R> {
    /// Pairs the inner service's result with the call's current verdict.
    pub(crate) fn new(call: &Call, result: CallResult<R>) -> Self {
        Self {
            result,
            verdict: call.verdict,
        }
    }

    /// Restores the call's verdict, and returns the result for the layer above.
    pub(crate) fn pass_up(self, call: &mut Call) -> CallResult<R> {
        call.verdict = self.verdict;
        self.result
    }

    /// Whether the request was stopped before it reached the client below.
    pub(crate) fn is_refusal(&self) -> bool {
        self.result
            .as_ref()
            .is_err_and(|error| error.attempts() == 0)
    }

    /// Prepares for another attempt: buffers the start of the response body, frees its connection
    /// and rewinds `upload`.
    ///
    /// Returns false, and leaves the response whole, if `upload` can no longer be replayed.
    pub(crate) async fn buffer_and_rewind<B>(
        &mut self,
        next_due: Instant,
        upload: Option<&mut Replay<B>>,
    ) -> bool
    where
        R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let rewind = move || upload.is_none_or(|upload| upload.rewind());
        let Ok(response) = &mut self.result else {
            return rewind();
        };
        let now = Instant::now();
        let limit = next_due.clamp(now + READ_TIME.0, now + READ_TIME.1);
        let mut kept = ReadAhead::take(response.body_mut());
        while kept.read(KEPT_BYTES, limit).await.is_some() {}
        let rewound = rewind();
        if rewound {
            kept.abandon_rest();
        }
        *response.body_mut() = kept.into_body();
        rewound
    }
}

/// An error's report, or the one that a nested call added to a response.
#[inline]
pub(crate) fn report_of<R>(result: &CallResult<R>) -> Option<&Report> {
    match result {
        Ok(response) => response.extensions().get(),
        Err(error) => Some(error.report_ref()),
    }
}

pub(crate) fn cause_of<R>(result: &CallResult<R>) -> Cause {
    match result {
        Ok(response) => {
            grpc::status(response.headers()).map_or(Cause::Status(response.status()), Cause::Grpc)
        }
        Err(error) => Cause::Error(error.kind()),
    }
}
