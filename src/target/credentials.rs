//! What of a request may be shown to another service.

use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName};

use crate::credential::{is_credential, may_be_secret};

/// Any header can hold a credential, so only those known to hold none are kept.
const HARMLESS: [&str; 16] = [
    "cache-control",
    "content-encoding",
    "content-language",
    "content-length",
    "content-type",
    "grpc-accept-encoding",
    "grpc-encoding",
    "grpc-timeout",
    "grpc-trace-bin",
    "range",
    "te",
    "traceparent",
    "tracestate",
    "trailer",
    "user-agent",
    "accept",
];
const HARMLESS_PREFIXES: [&str; 2] = ["accept-", "if-"];
const HARMLESS_SUFFIXES: [&str; 3] = ["idempotency-key", "idempotency", "request-id"];

pub(super) fn harmless_headers(headers: &HeaderMap, also: &[HeaderName]) -> HeaderMap {
    let harmless = |name: &str| {
        HARMLESS.contains(&name)
            || HARMLESS_PREFIXES
                .iter()
                .any(|prefix| name.starts_with(prefix))
            || HARMLESS_SUFFIXES
                .iter()
                .any(|suffix| name.ends_with(suffix))
    };
    keeping(headers, also, harmless)
}

/// For the same service under another credential, which needs the other headers.
pub(super) fn without_credential_headers(headers: &HeaderMap, also: &[HeaderName]) -> HeaderMap {
    keeping(headers, also, |name| {
        name != "cookie" && !is_credential(name.as_bytes())
    })
}

fn keeping(headers: &HeaderMap, also: &[HeaderName], keep: impl Fn(&str) -> bool) -> HeaderMap {
    let kept = (headers.iter()).filter(|(name, _)| also.contains(name) || keep(name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// Drops only the parameters that are known to be secrets, since the rest say what is being asked
/// for.
pub(super) fn without_secret_parameters(target: &PathAndQuery) -> String {
    let secret = |pair: &&str| may_be_secret(pair.split('=').next().unwrap_or_default());
    let kept: Vec<_> = target
        .query()
        .into_iter()
        .flat_map(|query| query.split('&'))
        .filter(|pair| !secret(pair))
        .collect();
    if kept.is_empty() {
        target.path().to_owned()
    } else {
        format!("{}?{}", target.path(), kept.join("&"))
    }
}
