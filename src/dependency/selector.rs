//! Picks out dependencies by what a user writes in code or in a file.

use std::sync::Arc;

use http::Uri;

use super::{Dependency, Origin};
use crate::check::{self, Checked};

/// A dependency as a person writes it: a name, an origin, or a host with or without its port.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Selector {
    Origin(u64),
    Text(Arc<str>),
}

impl Selector {
    /// Refuses text that would match nothing, or more than it seems to.
    pub(crate) fn check(text: &str) -> Checked<&str> {
        let text = check::name(text)?;
        check::require(!text.contains('*'), (), "must not have a wildcard")?;
        let (scheme, address) = text
            .split_once("://")
            .map_or((None, text), |(scheme, address)| (Some(scheme), address));
        let (host, path) = address.split_once('/').unwrap_or((address, ""));
        if scheme.is_none() && !host.contains(['.', ':']) {
            return Ok(text);
        }
        let malformed = host.trim().is_empty() || scheme.is_some_and(|scheme| scheme.contains('/'));
        check::require(
            !malformed && path.is_empty() && !host.contains(['?', '#', '@']),
            text.trim_end_matches('/'),
            "must be a name, a host or an origin, with no path, query or credentials",
        )
    }

    pub(crate) fn new(text: &str) -> Self {
        let text = text.trim();
        let uri = text
            .parse::<Uri>()
            .ok()
            .filter(|uri| uri.scheme().is_some());
        match uri.as_ref().and_then(Origin::of) {
            Some(origin) => Self::Origin(origin.id()),
            None => Self::Text(text.to_ascii_lowercase().into()),
        }
    }

    pub(crate) fn matches(&self, dependency: &Dependency) -> bool {
        let origin = Origin::of(&dependency.uri);
        let text = match self {
            Self::Origin(id) => return origin.is_some_and(|origin| origin.id() == *id),
            Self::Text(text) => text,
        };
        if dependency.is_anonymous() {
            return dependency.service.to_string() == **text;
        }
        let is = |candidate: Option<&str>, text: &str| {
            candidate.is_some_and(|candidate| candidate.eq_ignore_ascii_case(text))
        };
        let host = dependency.uri.host();
        is(dependency.name.as_deref(), text)
            || is(host, text)
            || text.rsplit_once(':').is_some_and(|(wanted, port)| {
                is(host, wanted)
                    && port
                        .parse()
                        .is_ok_and(|port| dependency.port() == Some(port))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dependency::tests::at;

    #[test]
    fn a_dependency_is_selected_by_origin_or_host() {
        let dependency = at("https://api.example.com:8443/v1");
        for text in [
            " https://API.example.com:8443/ ",
            "api.example.com",
            "Api.example.com:8443",
        ] {
            assert!(Selector::new(text).matches(&dependency), "{text}");
        }
        for text in ["https://api.example.com", "example.com", "service-7"] {
            assert!(!Selector::new(text).matches(&dependency), "{text}");
        }
        assert!(Selector::new("a.test:443").matches(&at("https://me:pw@a.test")));
        assert!(Selector::new("service-7").matches(&at("/path")));
    }

    /// A file's keys are checked as they are read, and again by a setter that would panic.
    #[test]
    fn text_that_passes_the_check_passes_it_again() {
        for text in ["https:/://", "https://", "https:// /"] {
            assert!(Selector::check(text).is_err(), "{text}");
        }
        let alphabet = b"a.:/ ";
        for number in 0..5usize.pow(7) {
            let letter = |place| char::from(alphabet[number / 5usize.pow(place) % 5]);
            let text: String = (0..7).map(letter).collect();
            if let Ok(passed) = Selector::check(&text) {
                assert!(Selector::check(passed).is_ok(), "{text:?}");
            }
        }
    }
}
