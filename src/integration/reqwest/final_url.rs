//! Tells from reqwest's final URL whether two responses are from the same resource.

use std::hash::{Hash, Hasher};

use reqwest::Url;

use crate::call::Resource;
use crate::dependency::fingerprint;

/// What reqwest reports for a response that a middleware has rebuilt without its URL.
const NO_HOST: &str = "no.url.provided.local";

/// The query parameters that change when a URL is signed again. Any other may choose the file.
const SIGNING: [&str; 17] = [
    // CloudFront, and the older signatures of S3 and Cloud Storage.
    "signature",
    "expires",
    "policy",
    "key-pair-id",
    "awsaccesskeyid",
    "googleaccessid",
    // Azure, and GitHub's release assets there.
    "sig",
    "st",
    "se",
    "skt",
    "ske",
    "skoid",
    "sktid",
    "jwt",
    // Common in schemes of a server's own.
    "hmac",
    "exp",
    "nonce",
];
const SIGNING_PREFIXES: [&str; 2] = ["x-amz-", "x-goog-"];

#[cold]
pub(super) fn resource(asked: &Url, reached: &Url) -> Resource {
    match fingerprint(Unsigned(reached)) {
        _ if reached.host_str() == Some(NO_HOST) => Resource::Unknown,
        hash if hash == fingerprint(Unsigned(asked)) => Resource::Requested,
        hash => Resource::Other(hash),
    }
}

struct Unsigned<'a>(&'a Url);

impl Hash for Unsigned<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self(url) = self;
        (url.scheme(), url.host_str(), url.port(), url.path()).hash(state);
        (url.query().unwrap_or_default().split('&'))
            .filter(|parameter| !parameter.is_empty() && !is_signing(parameter))
            .for_each(|parameter| parameter.hash(state));
    }
}

fn is_signing(parameter: &str) -> bool {
    let (name, _) = parameter.split_once('=').unwrap_or((parameter, ""));
    let starts_with = |prefix: &&str| {
        (name.get(..prefix.len())).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    SIGNING.iter().any(|known| name.eq_ignore_ascii_case(known))
        || SIGNING_PREFIXES.iter().any(starts_with)
}
