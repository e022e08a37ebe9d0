//! Which calls share a server's quota: those with one credential, at one dependency.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::request::Parts;
use tokio::time::Instant;

use super::lane::{Lane, Ticket};
use crate::dependency::fingerprint;
use crate::state::Evictable;

/// How the names of headers and query parameters that hold a credential end.
const CREDENTIAL_NAMES: [&str; 9] = [
    "authorization",
    "api-key",
    "api_key",
    "apikey",
    "subscription-key",
    "access-token",
    "access_token",
    "auth-token",
    "private-token",
];

#[inline]
fn is_credential(name: &str) -> bool {
    // Every header of every request comes here, and the last letter rules most of them out.
    matches!(name.as_bytes().last(), Some(b'n' | b'y'))
        && CREDENTIAL_NAMES.iter().any(|ending| name.ends_with(ending))
}

/// A hash of the request's credentials, in whatever order they come.
#[inline]
pub(super) fn credential(head: &Parts) -> u64 {
    let mut hash = 0u64;
    for (_, value) in head
        .headers
        .iter()
        .filter(|(name, _)| is_credential(name.as_str()))
    {
        // A signed header names its key first. The signature after it is new on every request.
        let key = value.as_bytes().split(|&byte| byte == b',').next();
        hash = hash.wrapping_add(fingerprint(key));
    }
    let parameters = head
        .uri
        .query()
        .into_iter()
        .flat_map(|query| query.split('&'));
    let keys = parameters
        .filter_map(|pair| pair.split_once('='))
        .filter(|(name, _)| is_credential(name));
    keys.fold(hash, |hash, (_, key)| hash.wrapping_add(fingerprint(key)))
}

/// GitHub's resources that a path identifies. Other paths count against `core`, with a few
/// exceptions that only the answer reveals.
const RESOURCE_PATHS: [&str; 3] = ["/search/code", "/search/", "/graphql"];

#[derive(Default)]
pub(super) struct Account {
    main: Lane,
    /// Made once the server has named a resource, as GitHub does.
    resources: OnceLock<Box<[Lane; RESOURCE_PATHS.len()]>>,
    has_core: AtomicBool,
}

impl Account {
    #[inline]
    pub(super) fn lane(&self, path: &str) -> &Lane {
        let resource = self.resources.get().and_then(|lanes| {
            // GitHub Enterprise Server puts its APIs under these.
            let path = path
                .strip_prefix("/api/v3")
                .or_else(|| path.strip_prefix("/api"))
                .unwrap_or(path);
            lanes.get(
                RESOURCE_PATHS
                    .iter()
                    .position(|start| path.starts_with(start))?,
            )
        });
        resource.unwrap_or(&self.main)
    }

    /// Moves an attempt to the lane of the resource that its answer named, if that has one.
    pub(super) fn reassign<'a>(
        &'a self,
        ticket: Ticket<'a>,
        path: &str,
        resource: Option<&[u8]>,
    ) -> Option<Ticket<'a>> {
        let Some(resource) = resource else {
            return Some(ticket);
        };
        self.resources.get_or_init(Box::default);
        let lane = self.lane(path);
        if resource.eq_ignore_ascii_case(b"core") {
            self.has_core.store(true, Ordering::Relaxed);
        } else if std::ptr::eq(lane, &self.main) && self.has_core.load(Ordering::Relaxed) {
            return None;
        }
        Some(ticket.moved_to(lane))
    }

    pub(super) fn pause_every_resource(&self, delay: Duration) {
        if self.resources.get().is_some() {
            self.lanes().for_each(|lane| lane.pause(delay));
        }
    }

    fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.resources
            .get()
            .into_iter()
            .flat_map(|lanes| lanes.iter())
            .chain([&self.main])
    }
}

impl Evictable for Account {
    fn is_at_rest(&self, now: Instant) -> bool {
        self.lanes().all(|lane| lane.is_at_rest(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_credentials_are_taken_for_credentials() {
        assert!(CREDENTIAL_NAMES.into_iter().all(is_credential));
        assert!(
            !["idempotency-key", "x-csrf-token", "page_token"]
                .into_iter()
                .any(is_credential)
        );
    }
}
