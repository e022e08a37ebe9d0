use std::time::Duration;

use http::Response;
use tokio::time::Instant;

use crate::body::{ReadAhead, Replay, ResponseBody};
use crate::classify::{Health, Verdict};
use crate::error::{BoxError, Error};
use crate::grpc;
use crate::report::Report;
use crate::telemetry::Cause;

/// How much of a rejected response is kept in case it turns out to be the last.
const KEPT_BYTES: usize = 256 * 1024;
/// It is read until the next attempt is due, but for no less and no more than this.
const READ_TIME: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(1));

/// A result on its way up through the stages, classified once at the bottom.
pub(crate) struct Outcome<R> {
    /// Boxed, since one allocation is cheaper than copying a response out of every stage.
    pub(crate) result: Result<Box<Response<ResponseBody<R>>>, Error>,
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

    /// Copies a rejected response and frees its connection, then takes `upload` back from it.
    ///
    /// If the upload outgrew the replay cap meanwhile, the response stays whole and this is false.
    pub(crate) async fn set_aside<B>(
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
            kept.let_go();
        }
        *response.body_mut() = kept.into_body();
        rewound
    }

    pub(crate) fn paced(&self) -> Option<Paced> {
        self.result.as_ref().ok()?.extensions().get().copied()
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
