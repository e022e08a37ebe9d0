//! The span of a gRPC attempt, after OpenTelemetry's conventions for RPC clients.

use std::sync::Arc;

use http::{Response, StatusCode};
use tracing::Span;
use tracing::field::Empty;

use super::span::server_address;
use crate::body::{BodyEnd, BodyWatcher, ResponseBody};
use crate::dependency::Dependency;
use crate::error::{Error, ErrorKind};
use crate::grpc;

/// The name of each status code, from 0.
pub(crate) const GRPC_CODES: [&str; grpc::LAST_CODE as usize + 1] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// A proxied request's path is not recorded as `rpc.method`, since the proxy's clients can send any
/// path.
pub(super) fn describe(dependency: &Dependency, proxied: bool, resend_count: u32) -> Span {
    let method = method(dependency.uri().path()).filter(|_| !proxied);
    tracing::info_span!(
        target: "tower_steady",
        "attempt",
        otel.name = method.unwrap_or("grpc"),
        otel.kind = "client",
        otel.status_code = Empty,
        dependency = %dependency,
        resend_count = (resend_count > 0).then_some(i64::from(resend_count)),
        rpc.system.name = "grpc",
        rpc.method = method.unwrap_or("_OTHER"),
        rpc.status_code = Empty,
        server.address = server_address(dependency).or(dependency.name()),
        server.port = dependency.port().map(i64::from),
        "error.type" = Empty,
    )
}

/// `package.Service/Method`, without any prefix that the client put before it.
fn method(path: &str) -> Option<&str> {
    let (slash, _) = path.rmatch_indices('/').nth(1)?;
    let name = &path[slash + 1..];
    let is_identifier = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    name.split(['.', '/']).all(is_identifier).then_some(name)
}

/// Records the status, or keeps the span open until the trailers bring one.
pub(super) fn end<R>(span: Span, result: &mut Result<Response<ResponseBody<R>>, Error>) {
    let response = match result {
        Ok(response) => response,
        Err(error) => return record_error(&span, error),
    };
    if let Some(code) = grpc::status(response.headers()) {
        record_code(&span, code);
    } else if grpc::awaits_status(response) {
        response.body_mut().watch(Arc::new(OpenSpan(span)), 0);
    } else if response.status() != StatusCode::OK || !grpc::is_grpc(response.headers()) {
        record(&span, name_of_http(response.status()), None);
    }
}

struct OpenSpan(Span);

impl BodyWatcher for OpenSpan {
    fn ended(&self, _: u64, end: BodyEnd<'_>) {
        // Some subscribers take a span's last exit for its end.
        let span = &self.0;
        let _entered = span.enter();
        match end {
            BodyEnd::GrpcTrailers(trailers) => {
                record_code(span, grpc::status(trailers).unwrap_or(grpc::UNKNOWN));
            }
            BodyEnd::Broken(error) => record_error(span, error),
            // The caller dropped the stream before its status, which cancels the call.
            BodyEnd::Done => record_code(span, grpc::CANCELLED),
        }
    }
}

/// gRPC's reading of an answer that has only an HTTP status, such as a proxy's.
fn name_of_http(status: StatusCode) -> &'static str {
    match status.as_u16() {
        400 => "INTERNAL",
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "UNIMPLEMENTED",
        429 | 502 | 503 | 504 => "UNAVAILABLE",
        _ => "UNKNOWN",
    }
}

/// Records the status that a gRPC client would give this error, and its kind as `error.type`.
fn record_error(span: &Span, error: &Error) {
    let status = match error.kind() {
        ErrorKind::Timeout => "DEADLINE_EXCEEDED",
        ErrorKind::RateLimited | ErrorKind::Overloaded | ErrorKind::Refused => "RESOURCE_EXHAUSTED",
        ErrorKind::Request => "INTERNAL",
        _ => "UNAVAILABLE",
    };
    record(span, status, Some(error.kind()));
}

fn record_code(span: &Span, code: u8) {
    record(span, GRPC_CODES[usize::from(code)], None);
}

/// For a client, every status but OK is an error.
fn record(span: &Span, status: &str, error: Option<ErrorKind>) {
    span.record("rpc.status_code", status);
    if status != "OK" {
        span.record("error.type", error.map_or(status, |kind| kind.as_str()))
            .record("otel.status_code", "ERROR");
    }
}
