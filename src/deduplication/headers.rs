//! Chooses the header and trailer fields of a response that are stored and replayed.

use http::{HeaderMap, HeaderName, HeaderValue, header};

const NOT_REPLAYED: [&str; 24] = [
    // The connection.
    "alt-svc",
    "connection",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
    // The client's session, which may have changed since.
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

/// Rate-limit fields are stale when replayed. Their names vary by provider, but contain one of these.
const RATE_LIMIT_WORDS: [&str; 3] = ["ratelimit", "rate-limit", "retry-after"];

/// The fields that are still true when they are replayed.
pub(super) fn replayable(fields: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    (fields.iter()).filter(|(name, _)| !is_excluded(name.as_str(), fields))
}

fn is_excluded(name: &str, fields: &HeaderMap) -> bool {
    let mut hop_by_hop = (fields.get_all(header::CONNECTION).iter())
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    NOT_REPLAYED.contains(&name)
        || RATE_LIMIT_WORDS.iter().any(|word| name.contains(word))
        || hop_by_hop.any(|token| token.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
}
