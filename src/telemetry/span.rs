//! One span per attempt, after OpenTelemetry's conventions for HTTP clients.

use http::{Method, StatusCode};
use tracing::Span;
use tracing::field::{Empty, display};
use tracing::level_filters::LevelFilter;

use super::event::Cause;
use crate::dependency::{Dependency, Origin};

const KNOWN_METHODS: [&str; 10] = [
    "GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "QUERY", "TRACE", "CONNECT",
];

#[inline]
pub(crate) fn attempt_span(
    dependency: &Dependency,
    method: &Method,
    resend_count: u32,
) -> Option<Box<Span>> {
    // With tracing's `log` feature, which axum turns on, even a disabled span evaluates its fields.
    if LevelFilter::current() < LevelFilter::INFO {
        return None;
    }
    let span = describe(dependency, method, resend_count);
    (!span.is_none()).then(|| Box::new(span))
}

/// `url.full` holds only the origin, since paths and queries carry secrets.
fn describe(dependency: &Dependency, method: &Method, resend_count: u32) -> Span {
    let known = || {
        KNOWN_METHODS
            .into_iter()
            .find(|known| *known == method.as_str())
    };
    let uri = dependency.uri();
    let address = || Some(Origin::of(uri)?.address()?.trim_matches(['[', ']']));
    tracing::info_span!(
        target: "tower_steady",
        "attempt",
        otel.name = known().unwrap_or("HTTP"),
        otel.kind = "client",
        otel.status_code = Empty,
        dependency = %dependency,
        http.request.method = known().unwrap_or("_OTHER"),
        http.request.resend_count = (resend_count > 0).then_some(i64::from(resend_count)),
        http.response.status_code = Empty,
        server.address = address(),
        server.port = dependency.port().map(i64::from),
        url.full = Origin::of(uri).map(display),
        "error.type" = Empty,
    )
}

pub(crate) fn record_result(span: &Span, status: Option<StatusCode>, failure: Option<Cause>) {
    if let Some(status) = status {
        span.record("http.response.status_code", i64::from(status.as_u16()));
    }
    if let Some(cause) = failure {
        span.record("error.type", display(cause))
            .record("otel.status_code", "ERROR");
    }
}
