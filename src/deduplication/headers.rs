//! Tells the fields that describe a result from those that describe one exchange.

use http::{HeaderMap, HeaderName, HeaderValue, header};

const ABOUT_ONE_EXCHANGE: [&str; 24] = [
    // The connection.
    "alt-svc",
    "connection",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
    // The client's session, which may have moved on.
    "authentication-info",
    "clear-site-data",
    "dpop-nonce",
    "proxy-authentication-info",
    "set-cookie",
    "set-cookie2",
    // The time.
    "age",
    "date",
    "grpc-retry-pushback-ms",
    "server-timing",
    "x-envoy-upstream-service-time",
    // The trace.
    "request-id",
    "traceparent",
    "traceresponse",
    "tracestate",
    "x-correlation-id",
    "x-request-id",
];

/// Each provider puts its own words around these, in the names of quotas and delays.
const ABOUT_PACING: [&str; 3] = ["ratelimit", "rate-limit", "retry-after"];

/// The fields that are still true when they are replayed.
pub(super) fn lasting(fields: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    (fields.iter()).filter(|(name, _)| !is_about_one_exchange(name.as_str(), fields))
}

fn is_about_one_exchange(name: &str, fields: &HeaderMap) -> bool {
    let mut hop_by_hop = (fields.get_all(header::CONNECTION).iter())
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    ABOUT_ONE_EXCHANGE.contains(&name)
        || ABOUT_PACING.iter().any(|word| name.contains(word))
        || hop_by_hop.any(|token| token.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
}
