//! Who is being called: the unit by which circuits, budgets and limits are kept apart.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use http::Uri;

use crate::check::{self, Checked};

/// Hashes a key of keyed state. Maps store only this, so they hold no credential and no long text.
#[inline]
pub(crate) fn fingerprint(key: impl Hash) -> u64 {
    static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
    HASHER.hash_one(key)
}

/// Tells apart the services that `layer()` wrapped, for requests that show no host.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct ServiceId(u64);

impl ServiceId {
    /// For calls that always have a name or an origin.
    pub(crate) const UNUSED: Self = Self(0);

    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl fmt::Display for ServiceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "service-{}", self.0)
    }
}

/// The upstream of a call: the name that you gave it, else the request's origin, else the wrapped
/// service.
///
/// It displays as `billing`, `https://api.example.com` or `service-1`, never with a path or
/// credentials. For the circuit of a [`Route`](crate::Route), the route's pattern follows.
#[derive(Clone)]
pub struct Dependency {
    id: u64,
    name: Option<Arc<str>>,
    uri: Uri,
    service: ServiceId,
    /// Set only on the copy that a route's own circuit keeps.
    route: Option<Arc<str>>,
}

impl Dependency {
    #[inline]
    pub(crate) fn new(name: Option<Arc<str>>, uri: &Uri, service: ServiceId) -> Self {
        let id = match (&name, Origin::of(uri)) {
            (Some(name), _) => fingerprint(name),
            (None, Some(origin)) => origin.id(),
            (None, None) => fingerprint(service),
        };
        Self {
            id,
            name,
            uri: uri.clone(),
            service,
            route: None,
        }
    }

    /// The pattern of the [`Route`](crate::Route), if this stands for a route's own circuit.
    pub fn route(&self) -> Option<&str> {
        self.route.as_deref()
    }

    /// The id under which a route keeps state of its own, or the dependency's if there is no route.
    #[inline]
    pub(crate) fn id_on(&self, route: Option<&Arc<str>>) -> u64 {
        route.map_or(self.id, |route| fingerprint((self.id, route)))
    }

    /// Like [`without_request`](Self::without_request), for the state under [`id_on`](Self::id_on).
    pub(crate) fn on(&self, route: Option<&Arc<str>>) -> Self {
        Self {
            id: self.id_on(route),
            route: route.cloned(),
            ..self.without_request()
        }
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// The same request's dependency as one member of a pool.
    pub(crate) fn become_member(&mut self, name: Arc<str>, id: u64) {
        (self.name, self.id) = (Some(name), id);
    }

    /// Gives the call a circuit, a budget and limits other than the dependency's usual ones.
    pub(crate) fn set_apart(&mut self) {
        self.id = fingerprint(self.id);
    }

    /// A copy for state that outlives the call. It shares no bytes with the request's URI.
    pub(crate) fn without_request(&self) -> Self {
        let origin = Origin::of(&self.uri).and_then(|origin| origin.text().try_into().ok());
        Self {
            uri: origin.unwrap_or_default(),
            name: self.name.clone(),
            route: self.route.clone(),
            ..*self
        }
    }

    /// The whole URI of the request, which must stay out of all output.
    pub(crate) fn uri(&self) -> &Uri {
        &self.uri
    }

    /// The name that the user gave it.
    pub(crate) fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The port that the URI names or implies.
    pub(crate) fn port(&self) -> Option<u16> {
        let implied = match self.uri.scheme_str() {
            Some("https") => 443,
            _ => 80,
        };
        self.uri
            .host()
            .map(|_| self.uri.port_u16().unwrap_or(implied))
    }

    /// Whether only the wrapped service identifies it, so that each `layer()` call makes another.
    #[inline]
    pub(crate) fn is_anonymous(&self) -> bool {
        self.name.is_none() && self.uri.authority().is_none()
    }
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.name, Origin::of(&self.uri)) {
            (Some(name), _) => write!(f, "{}", name.escape_debug()),
            (None, Some(origin)) => origin.fmt(f),
            (None, None) => write!(f, "{}", self.service),
        }?;
        self.route().map_or(Ok(()), |route| write!(f, " {route}"))
    }
}

impl fmt::Debug for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dependency({self})")
    }
}

/// A URI's scheme and host, without userinfo or a default port.
pub(crate) struct Origin<'a> {
    scheme: &'a str,
    host: &'a str,
    /// It is known to have no capitals.
    plain: bool,
}

impl<'a> Origin<'a> {
    #[inline]
    pub(crate) fn of(uri: &'a Uri) -> Option<Self> {
        let authority = uri.authority()?.as_str();
        let scheme = uri.scheme_str().unwrap_or("http");

        let plain = !has_userinfo_or_capitals(authority.as_bytes());
        let host = if plain {
            authority
        } else {
            authority.rsplit('@').next()?
        };
        let without_port = if scheme == "https" {
            host.strip_suffix(":443")
        } else {
            host.strip_suffix(":80")
        };
        Some(Self {
            scheme,
            host: without_port.unwrap_or(host),
            plain,
        })
    }

    /// The host without its port. A port that is no number is a password that an unescaped `/`,
    /// `?` or `#` cut short, and what stands before it is then a user's name.
    pub(crate) fn address(&self) -> Option<&'a str> {
        match self.host.rsplit_once(':') {
            Some((address, port)) if !port.ends_with(']') => {
                (port.is_empty() || port.parse::<u16>().is_ok()).then_some(address)
            }
            _ => Some(self.host),
        }
    }

    fn text(&self) -> String {
        let host = self.address().map_or("invalid", |_| self.host);
        let mut text = [self.scheme, "://", host].concat();
        text.make_ascii_lowercase();
        text
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        if self.plain || !self.host.contains(char::is_uppercase) {
            fingerprint((self.scheme, self.host))
        } else {
            fingerprint((self.scheme, self.host.to_ascii_lowercase().as_str()))
        }
    }
}

/// May be wrongly true, which costs only time. Of the bytes in an authority, `@` and the capitals
/// have bit 6 without bit 5, as do only `[`, `]` and `_`; so eight are tested at once.
#[inline]
fn has_userinfo_or_capitals(authority: &[u8]) -> bool {
    let odd = |word: &[u8; 8]| {
        let word = u64::from_ne_bytes(*word);
        word & !(word << 1) & 0x4040_4040_4040_4040 != 0
    };
    authority.last_chunk().is_none_or(odd) || authority.as_chunks().0.iter().any(odd)
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text())
    }
}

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

    fn at(uri: &str) -> Dependency {
        Dependency::new(None, &uri.parse().unwrap(), ServiceId(7))
    }

    #[test]
    fn spellings_of_one_origin_are_one_dependency() {
        for uri in [
            "https://API.Example.com/a?b",
            "HTTPS://user:pw@api.example.com:443",
        ] {
            assert_eq!(at(uri).id(), at("https://api.example.com").id());
            assert_eq!(at(uri).to_string(), "https://api.example.com");
        }
        for uri in [
            "http://api.example.com",
            "https://api.example.com:8443",
            "/path",
        ] {
            assert_ne!(at(uri).id(), at("https://api.example.com").id());
        }
    }

    #[test]
    fn an_ipv6_host_is_not_taken_for_a_password() {
        for origin in ["http://[::1]", "http://[::1]:8080", "http://[::80]"] {
            assert_eq!(at(origin).to_string(), origin);
        }
    }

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
