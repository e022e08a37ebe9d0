//! Errors on their way in from reqwest, and back out to its callers.

use std::error::Error as StdError;
use std::io;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use reqwest::Url;

use crate::error::{BoxError, Error, ErrorKind, Fault, Phase};
use crate::report::{Report, ReportExt, StopReason};

/// Converts reqwest's error. `first_hop` is the URL of the request, if it is known that no redirect
/// followed it.
pub(super) fn read(error: reqwest_middleware::Error, first_hop: Option<&Url>) -> Error {
    // One of our layers further down has already diagnosed it.
    if let Some(ours) = Error::find(&error).filter(|ours| is_from_our_layer(&error, ours)) {
        let mut same = Error::new(ours.fault()).with_retry_after(ours.retry_after());
        *same.report_mut() = ours.report();
        return same.with_source(error.into());
    }
    // Compare URLs, since later middleware can fail on a request of its own. Ignore the query,
    // which it may have signed.
    let is_this_request = match (&error, first_hop) {
        (reqwest_middleware::Error::Reqwest(error), Some(asked)) => (error.url())
            .is_some_and(|url| (url.origin(), url.path()) == (asked.origin(), asked.path())),
        _ => false,
    };
    let mut error = Error::from(match error {
        reqwest_middleware::Error::Reqwest(error) => without_urls(error),
        other => other.into(),
    });
    if is_this_request {
        error.report_mut().processed = error.fault().may_have_reached_the_application();
    }
    error
}

/// Whether `ours` is a lower layer's result for this request. It could also be nested in a failed
/// upload, or in another middleware's own error.
fn is_from_our_layer(error: &reqwest_middleware::Error, ours: &Error) -> bool {
    match error {
        reqwest_middleware::Error::Reqwest(error) => error.is_body() && needs_reqwest_error(ours),
        reqwest_middleware::Error::Middleware(error) => error.is::<Error>(),
    }
}

fn without_urls(error: reqwest::Error) -> BoxError {
    let error = error.without_url();
    // A refused redirect holds a second error, whose URL cannot be taken out.
    let nested = error
        .source()
        .and_then(|source| source.downcast_ref::<reqwest::Error>()?.url());
    match nested {
        Some(_) => error.to_string().into(),
        None => error.into(),
    }
}

/// A reqwest timeout was set by the caller, so it counts as a deadline, not as an upstream failure.
pub(super) fn read_in_body(error: reqwest::Error) -> BoxError {
    if error.is_timeout() && Error::find(&error).is_none() {
        let ours = Error::new(Fault::timed_out(Phase::Deadline));
        return ours.with_source(error.into()).into();
    }
    Error::find(&error)
        .map(|ours| Error::new(ours.fault()))
        .unwrap_or_else(|| Error::new(Fault::BodyBroken))
        .with_source(error.into())
        .into()
}

/// Whether the error must be wrapped in a `reqwest::Error`, without which `is_timeout()` and
/// `is_connect()` return false.
fn needs_reqwest_error(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Connect)
}

pub(super) fn for_caller(error: Error) -> reqwest_middleware::Error {
    if !needs_reqwest_error(&error) {
        return reqwest_middleware::Error::middleware(error);
    }
    // reqwest displays a fixed text and the URL, and never the source. So the URL carries the cause.
    let cause = Url::parse(&format!("cause: {error}"));
    // The one way to get a `reqwest::Error` with a source of our choice is to fail a body.
    let failure = stream::iter([Err::<Frame<Bytes>, _>(as_source(error))]);
    let mut body = reqwest::Body::wrap(StreamBody::new(failure));
    match body.frame().now_or_never() {
        Some(Some(Err(error))) => match cause {
            Ok(cause) => error.with_url(cause).into(),
            Err(_) => error.into(),
        },
        _ => unreachable!("the body fails when it is first polled"),
    }
}

/// reqwest knows a timeout by an `io::Error` among the sources.
pub(super) fn as_source(error: Error) -> BoxError {
    match error.kind() {
        ErrorKind::Timeout => io::Error::new(io::ErrorKind::TimedOut, error).into(),
        _ => error.into(),
    }
}

impl crate::report::Sealed for reqwest::Response {}
impl crate::report::Sealed for reqwest_middleware::Error {}

impl ReportExt for reqwest::Response {
    fn report(&self) -> Report {
        Report::stored_in(self.extensions())
    }
}

/// An error that did not come through a layer counts as one attempt that may have been processed.
impl ReportExt for reqwest_middleware::Error {
    fn report(&self) -> Report {
        let unknown = Report {
            stop: StopReason::NotRetryable,
            ..Report::FIRST_TRY
        };
        Error::find(self).map_or(unknown, Error::report)
    }
}
