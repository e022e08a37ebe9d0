//! Who is being called: the unit by which circuits, budgets and limits are kept apart.

mod origin;
mod selector;

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use http::Uri;

pub(crate) use self::origin::Origin;
pub(crate) use self::selector::Selector;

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

    /// Makes the dependency one member of a pool.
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

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn at(uri: &str) -> Dependency {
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
}
