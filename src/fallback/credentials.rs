//! What of a request may be shown to another service.

use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName};

/// Any header can hold a credential, so only those known to hold none are kept.
const HARMLESS: [&str; 12] = [
    "cache-control",
    "content-encoding",
    "content-language",
    "content-length",
    "content-type",
    "range",
    "te",
    "traceparent",
    "tracestate",
    "trailer",
    "user-agent",
    "accept",
];
const HARMLESS_PREFIXES: [&str; 3] = ["accept-", "if-", "grpc-"];
const HARMLESS_SUFFIXES: [&str; 3] = ["idempotency-key", "idempotency", "request-id"];

/// The query says what is being asked for, so there only the known credentials are dropped. These
/// are their names in lower case, without `-` and `_`.
const SECRET_PARAMETERS: [&str; 6] = ["auth", "authorization", "jwt", "key", "sig", "token"];
const SECRET_SUFFIXES: [&str; 13] = [
    "accesskey",
    "accesskeyid",
    "accesstoken",
    "apikey",
    "apitoken",
    "authtoken",
    "credential",
    "password",
    "secret",
    "securitytoken",
    "sessiontoken",
    "signature",
    "subscriptionkey",
];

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
    let kept = headers
        .iter()
        .filter(|(name, _)| also.contains(name) || harmless(name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

pub(super) fn without_secret_parameters(target: &PathAndQuery) -> String {
    let secret = |pair: &&str| {
        let name = pair
            .split('=')
            .next()
            .unwrap_or_default()
            .replace(['-', '_'], "")
            .to_ascii_lowercase();
        SECRET_PARAMETERS.contains(&name.as_str())
            || SECRET_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
    };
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
