//! The names under which requests carry credentials and other secrets.
//!
//! A credential says who is calling, and stays the same from one request to the next. Secrets also
//! take in signatures, and names such as `key` that are not always a credential's.

pub(crate) mod caller;

/// How the names of headers and query parameters that hold a credential end.
const CREDENTIAL_NAMES: [&str; 11] = [
    "authorization",
    "api-key",
    "api_key",
    "apikey",
    "subscription-key",
    "access-token",
    "access_token",
    "accesstoken",
    "auth_key",
    "auth-token",
    "private-token",
];

/// The last six bytes of a name, with letter case folded away.
#[inline]
fn tail(name: &[u8]) -> u64 {
    match *name {
        [.., a, b, c, d, e, f] => u64::from_le_bytes([a, b, c, d, e, f, 0, 0]) | 0x2020_2020_2020,
        _ => 0,
    }
}

/// A quick filter on the name's last six bytes, since it runs for every header of every request.
#[inline]
pub(crate) fn may_be_credential(name: &[u8]) -> bool {
    let ending = tail(name);
    CREDENTIAL_NAMES
        .iter()
        .any(|credential| tail(credential.as_bytes()) == ending)
}

#[inline]
pub(crate) fn is_credential(name: &[u8]) -> bool {
    name == b"authorization" || (may_be_credential(name) && ends_as_a_credential(name))
}

#[inline(never)]
fn ends_as_a_credential(name: &[u8]) -> bool {
    CREDENTIAL_NAMES.iter().any(|ending| {
        let start = name.len().checked_sub(ending.len());
        start.is_some_and(|start| name[start..].eq_ignore_ascii_case(ending.as_bytes()))
    })
}

/// Further names of secrets, and how further names end, in lower case and without `-` and `_`.
const SECRET_NAMES: [&str; 8] = [
    "auth", "idtoken", "jwt", "key", "passwd", "pwd", "sig", "token",
];
const SECRET_ENDINGS: [&str; 15] = [
    "accesskey",
    "accesskeyid",
    "apitoken",
    "appkey",
    "consumerkey",
    "credential",
    "licensekey",
    "password",
    "privatekey",
    "refreshtoken",
    "secret",
    "secretkey",
    "securitytoken",
    "sessiontoken",
    "signature",
];

pub(crate) fn may_be_secret(name: &str) -> bool {
    let bare = |name: &str| name.replace(['-', '_'], "").to_ascii_lowercase();
    let name = bare(name);
    let mut endings = CREDENTIAL_NAMES.into_iter().chain(SECRET_ENDINGS);
    SECRET_NAMES.contains(&name.as_str()) || endings.any(|ending| name.ends_with(&bare(ending)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_credentials_are_taken_for_credentials() {
        assert!(
            CREDENTIAL_NAMES
                .into_iter()
                .map(str::as_bytes)
                .all(is_credential)
        );
        assert!(
            !["idempotency-key", "x-csrf-token", "page_token"]
                .into_iter()
                .map(str::as_bytes)
                .any(is_credential)
        );
    }

    #[test]
    fn every_credential_is_a_secret_however_it_is_spelt() {
        for name in CREDENTIAL_NAMES {
            let shouted = format!("X_{}", name.replace('-', "_").to_uppercase());
            assert!(may_be_secret(name) && may_be_secret(&shouted), "{name}");
        }
        assert!(
            !["page_token", "sort_key", "author"]
                .into_iter()
                .any(may_be_secret)
        );
    }
}
