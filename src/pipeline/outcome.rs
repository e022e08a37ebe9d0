use http::Response;

use crate::body::ResponseBody;
use crate::classify::{Health, Verdict};
use crate::error::Error;
use crate::grpc;
use crate::report::Report;
use crate::telemetry::Cause;

/// A result on its way up through the stages, classified once at the bottom.
pub(crate) struct Outcome<R> {
    pub(crate) result: Result<Response<ResponseBody<R>>, Error>,
    pub(crate) verdict: Verdict,
}

impl<R> Outcome<R> {
    pub(crate) fn refused(error: Error) -> Self {
        Self {
            result: Err(error),
            verdict: Verdict::permanent()
                .with_health(Health::Neutral)
                .with_processed(false),
        }
    }

    /// Whether the request was stopped before it reached the client below.
    pub(crate) fn is_refusal(&self) -> bool {
        self.result
            .as_ref()
            .is_err_and(|error| error.attempts() == 0)
    }

    /// The report of a separate layer inside the inner service, or the one that an error was made with.
    #[inline]
    pub(crate) fn report_from_below(&self) -> Option<&Report> {
        match &self.result {
            Ok(response) => response.extensions().get(),
            Err(error) => Some(error.report_ref()),
        }
    }

    pub(crate) fn cause(&self) -> Cause {
        match &self.result {
            Ok(response) => grpc::status(response.headers())
                .map_or(Cause::Status(response.status()), Cause::Grpc),
            Err(error) => Cause::Error(error.kind()),
        }
    }
}

/// The extension on a throttled response by which the rate limiter tells retry that it will pace
/// the next attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Paced {
    /// The server has lately accepted other calls on this quota, so waiting a turn will work.
    pub(crate) accepting: bool,
}
