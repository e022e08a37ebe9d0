//! Errors as responses. These have no body and no text, so they reveal nothing.

use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};

use crate::error::{Error, ErrorKind, Fault};
use crate::grpc;
use crate::policy::DidNotAct;

/// For a refusal that names no time, such as by a circuit that was forced open.
const DEFAULT_WAIT: Duration = Duration::from_secs(1);

/// The status for a failure that came after the handler had started.
pub(in crate::integration) fn gateway_status(error: &Error) -> StatusCode {
    match error.kind() {
        ErrorKind::Timeout => StatusCode::GATEWAY_TIMEOUT,
        ErrorKind::CircuitOpen
        | ErrorKind::RateLimited
        | ErrorKind::Overloaded
        | ErrorKind::NoMember
        | ErrorKind::ShuttingDown
        | ErrorKind::Token
        | ErrorKind::Refused => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::Connect | ErrorKind::Transport | ErrorKind::Body | ErrorKind::Request => {
            StatusCode::BAD_GATEWAY
        }
    }
}

/// The content type of a gRPC request. Its answer repeats it, since gRPC-Web clients accept no other.
pub(super) fn grpc_content_type(head: &Parts, grpc: bool) -> Option<HeaderValue> {
    grpc.then(|| head.headers.get(CONTENT_TYPE).cloned())?
}

/// The handler never saw the request, so the client is welcome to send it again.
pub(super) fn refusal<B: Default>(error: &Error, grpc: Option<&HeaderValue>) -> Response<B> {
    let wait = error.retry_after().unwrap_or(DEFAULT_WAIT);
    let mut response = match (grpc, error.kind()) {
        (Some(grpc), ErrorKind::Timeout) => trailers_only(grpc, grpc::DEADLINE_EXCEEDED),
        (Some(grpc), ErrorKind::RateLimited | ErrorKind::Overloaded) => {
            trailers_only(grpc, grpc::RESOURCE_EXHAUSTED)
        }
        (Some(grpc), _) => trailers_only(grpc, grpc::UNAVAILABLE),
        (None, ErrorKind::RateLimited) => empty(StatusCode::TOO_MANY_REQUESTS),
        (None, _) => empty(StatusCode::SERVICE_UNAVAILABLE),
    };
    let (name, unit) = if grpc.is_some() {
        (grpc::PUSHBACK.clone(), Duration::from_millis(1))
    } else {
        (RETRY_AFTER, Duration::from_secs(1))
    };
    response.headers_mut().insert(name, rounded_up(wait, unit));
    response.extensions_mut().insert(DidNotAct);
    response
}

/// The handler may have acted, so nothing here invites a repeat.
pub(super) fn failure<B: Default>(error: &Error, grpc: Option<&HeaderValue>) -> Response<B> {
    let (status, code) = match error.fault() {
        Fault::Unknown | Fault::Rejected => (StatusCode::INTERNAL_SERVER_ERROR, grpc::INTERNAL),
        Fault::UploadFailed => (StatusCode::BAD_REQUEST, grpc::CANCELLED),
        _ if error.kind() == ErrorKind::Timeout => (gateway_status(error), grpc::DEADLINE_EXCEEDED),
        _ => (gateway_status(error), grpc::UNAVAILABLE),
    };
    match grpc {
        Some(grpc) => trailers_only(grpc, code),
        None => empty(status),
    }
}

fn empty<B: Default>(status: StatusCode) -> Response<B> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

fn trailers_only<B: Default>(content_type: &HeaderValue, code: u8) -> Response<B> {
    let mut response = Response::default();
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, content_type.clone());
    headers.insert(&grpc::STATUS, u16::from(code).into());
    response
}

/// At least one, and no more than gRPC's signed 32 bits hold.
fn rounded_up(wait: Duration, unit: Duration) -> HeaderValue {
    let units = wait.as_nanos().div_ceil(unit.as_nanos()).max(1);
    i32::try_from(units).unwrap_or(i32::MAX).into()
}
