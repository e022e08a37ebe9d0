//! Tells the routes of one dependency apart, so that trouble on one need not hold back the rest.

use http::Method;

use crate::dependency::fingerprint;

/// A hash of the method and the path, ignoring segments that look like ids.
///
/// An id that looks like a word makes a route of its own. Trouble then shows on many routes at
/// once, and is treated as the whole dependency's.
pub(crate) fn of(method: &Method, path: &str, grpc: bool) -> u64 {
    let segments = path.split('/').filter(|segment| !segment.is_empty());
    segments.fold(fingerprint(method), |hash, segment| {
        fingerprint((hash, (grpc || !is_id(segment)).then_some(segment)))
    })
}

fn is_id(segment: &str) -> bool {
    let has = |test: fn(&u8) -> bool| segment.as_bytes().iter().any(test);
    has(|byte| byte.is_ascii_digit() || matches!(byte, b'%' | b'@'))
        || (has(u8::is_ascii_uppercase) && has(|byte| matches!(byte, b'_' | b'-')))
        // A short type prefix, as in `cus_abcd`.
        || segment.split_once('_').is_some_and(|(prefix, _)| prefix.len() <= 3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_do_not_make_a_new_route_and_names_do() {
        let get = |path| of(&Method::GET, path, false);
        for id in ["7", "8e03978e-40d5-43e8", "cus_AbXy", "me%40shop"] {
            assert_eq!(
                of(&Method::GET, &format!("/users/{id}/cards/"), false),
                get("/users/1/cards")
            );
        }
        for other in ["/users/1", "/users/1/payment_intents", "/users/me/cards"] {
            assert_ne!(get(other), get("/users/1/cards"));
        }
        assert_ne!(of(&Method::POST, "/users", false), get("/users"));
        assert_ne!(
            of(&Method::POST, "/shop.v1.Shop/Get", true),
            of(&Method::POST, "/shop.v1.Till/Get", true)
        );
    }
}
