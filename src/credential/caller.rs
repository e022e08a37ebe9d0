//! Who is calling, as the server sees it.

use http::request::Parts;

use super::{is_credential, may_be_credential};
use crate::dependency::fingerprint;
#[cfg(feature = "redis")]
use crate::fleet::Name;

/// A hash of the request's credentials, in whatever order they come.
#[inline]
pub(crate) fn credential(head: &Parts) -> u64 {
    let mut hash = 0u64;
    each_credential(head, |key| hash = hash.wrapping_add(fingerprint(key)));
    hash
}

/// Like [`credential`], and the same in every process.
#[cfg(feature = "redis")]
pub(crate) fn credential_name(head: &Parts) -> Name {
    let mut names = Vec::new();
    each_credential(head, |key| names.push(Name::of(key)));
    names.sort_unstable();
    Name::of(names)
}

#[inline]
fn each_credential(head: &Parts, mut visit: impl FnMut(&[u8])) {
    for (name, value) in &head.headers {
        if is_credential(name.as_ref()) {
            visit(without_signature(value.as_bytes()));
        }
    }
    // Most queries have no name that ends as a credential's does.
    let query = head.uri.query().unwrap_or_default().as_bytes();
    if memchr::memchr_iter(b'=', query)
        .any(|at| may_be_credential(&query[..at]) || ends_in_key(&query[..at]))
    {
        for parameter in query.split(|&byte| byte == b'&') {
            let name = parameter
                .split(|&byte| byte == b'=')
                .next()
                .unwrap_or_default();
            if is_credential(name) || name.eq_ignore_ascii_case(b"key") || name == b"oauth_token" {
                visit(&parameter[name.len()..]);
            }
        }
    }
}

/// Google's APIs take `key`, and OAuth 1 takes `oauth_token`.
#[inline]
fn ends_in_key(name: &[u8]) -> bool {
    name.last_chunk::<3>()
        .is_some_and(|end| end.eq_ignore_ascii_case(b"key"))
        || name.ends_with(b"h_token")
}

/// Cuts a signed header, such as AWS SigV4 or OAuth 1, down to the field that names its key. The
/// signature changes with every request.
#[inline]
fn without_signature(value: &[u8]) -> &[u8] {
    if value.starts_with(b"Bearer ") {
        return value;
    }
    let is_oauth = value
        .first_chunk::<6>()
        .is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"OAuth "));
    let user = ["oauth_token=", "oauth_consumer_key="]
        .iter()
        .filter(|_| is_oauth);
    let start = user
        .filter_map(|name| memchr::memmem::find(value, name.as_bytes()))
        .next();
    let value = &value[start.unwrap_or(0)..];
    memchr::memchr(b',', value).map_or(value, |at| &value[..at])
}
