//! Which calls share a server's quota: those with one credential, at one dependency.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::request::Parts;
use tokio::time::Instant;

use super::fleet::Name;
use super::lane::{Lane, Ticket};
use crate::credential::{is_credential, may_be_credential};
use crate::dependency::fingerprint;
use crate::state::Evictable;

/// A hash of the request's credentials, in whatever order they come.
#[inline]
pub(super) fn credential(head: &Parts) -> u64 {
    let mut hash = 0u64;
    each_credential(head, |key| hash = hash.wrapping_add(fingerprint(key)));
    hash
}

/// Like [`credential`], and the same in every process.
pub(super) fn credential_name(head: &Parts) -> Name {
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
    if memchr::memchr_iter(b'=', query).any(|at| may_be_credential(&query[..at])) {
        for parameter in query.split(|&byte| byte == b'&') {
            let name = parameter
                .split(|&byte| byte == b'=')
                .next()
                .unwrap_or_default();
            if is_credential(name) {
                visit(&parameter[name.len()..]);
            }
        }
    }
}

/// A signed header names its key first. The signature after it is new on every request.
#[inline]
fn without_signature(value: &[u8]) -> &[u8] {
    if value.starts_with(b"Bearer ") {
        return value;
    }
    memchr::memchr(b',', value).map_or(value, |at| &value[..at])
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
    /// Kept because the request is gone by the time that its answer asks for a pause.
    pub(super) name_in_fleet: OnceLock<Name>,
}

impl Account {
    #[inline]
    pub(super) fn lane(&self, path: &str) -> &Lane {
        self.lane_of(self.resource(path))
    }

    /// Which of the resources `path` counts against, or `None` for the main lane.
    #[inline]
    pub(super) fn resource(&self, path: &str) -> Option<usize> {
        self.resources.get()?;
        // GitHub Enterprise Server puts its APIs under these.
        let path = path
            .strip_prefix("/api/v3")
            .or_else(|| path.strip_prefix("/api"))
            .unwrap_or(path);
        RESOURCE_PATHS
            .iter()
            .position(|start| path.starts_with(start))
    }

    pub(super) fn every_resource(&self) -> impl Iterator<Item = Option<usize>> {
        let named = self.resources.get().map_or(0, |lanes| lanes.len());
        (0..named).map(Some).chain([None])
    }

    #[inline]
    pub(super) fn lane_of(&self, resource: Option<usize>) -> &Lane {
        let lane = resource.and_then(|index| self.resources.get()?.get(index));
        lane.unwrap_or(&self.main)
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
        self.every_resource().map(|resource| self.lane_of(resource))
    }
}

impl Evictable for Account {
    fn is_at_rest(&self, now: Instant) -> bool {
        self.lanes().all(|lane| lane.is_at_rest(now))
    }
}
