//! axum's body as a request body, and our error as a handler's response.

use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;

use super::inbound::gateway_status;
use crate::body::{Body, Replay, ReplayBody};
use crate::error::{BoxError, Error, Fault};

impl ReplayBody for axum::body::Body {
    type Sent = Self;

    fn into_replay(self) -> Replay<Self> {
        let body = Body::new(self.map_err(axum::Error::into_inner));
        Replay::streamed(body, |body| Self::new(body.map_err(original)))
    }
}

/// axum's extractors tell a body that is too large from a broken one by the type of its error.
fn original(error: Error) -> BoxError {
    if error.fault() == Fault::BodyBroken && std::error::Error::source(&error).is_some() {
        return error.into_source().expect("it has a source");
    }
    error.into()
}

/// Answers a failed outbound call with an empty 502, 503 or 504.
///
/// It is never a 429 and has no `Retry-After`, which would invite a repeat of a handler that may
/// have acted before it made the call.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        gateway_status(&self).into_response()
    }
}
