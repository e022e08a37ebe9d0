//! Which routes of one consumer share a quota.
//!
//! A route that has met no limit has no partition, and is never held back. One that advertises a quota
//! gets a partition of its own, until another route's calls are seen to spend that quota. Routes that are
//! refused share one partition, and when more than a few have been refused, every route goes through it.

use std::sync::Arc;

use tokio::time::Instant;

use super::consumer::Feedback;
use super::pacer::{Pacer, Reply, SAME_RESET};
use super::partition::Partition;
use super::paths::Paths;
use crate::call::Call;
use crate::dependency::fingerprint;
use crate::provider;

const MAX_ROUTES: usize = 32;
const FEW: usize = 3;
/// A route that is refused this often and never accepted, while its partition's other routes are, has a
/// limit of its own.
const OWN_LIMIT_AFTER: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Path(u64),
    /// One of GitHub's quotas, with `None` for the main one.
    Resource(Option<usize>),
}

impl Route {
    pub(super) fn resource(self) -> Option<usize> {
        match self {
            Self::Path(_) => None,
            Self::Resource(resource) => resource,
        }
    }
}

struct Entry {
    route: Route,
    /// `None` for the shared partition.
    own: Option<Arc<Partition>>,
    /// `own` is that of another route, whose quota it draws on.
    has_joined: bool,
    /// How often it has been refused, until it is first accepted.
    refusals: Option<u32>,
    paths: Paths,
}

impl Entry {
    fn owns(&self, partition: Option<&Arc<Partition>>) -> bool {
        (self.own.as_ref().zip(partition)).is_some_and(|(own, other)| Arc::ptr_eq(own, other))
    }

    fn change_paths(&mut self, shared: Option<&Arc<Partition>>, change: impl FnOnce(&mut Paths)) {
        let covered = |paths: &Paths| (paths.is_narrow(), paths.is_empty());
        let before = covered(&self.paths);
        change(&mut self.paths);
        if let Some(partition) = self.own.as_ref().or(shared)
            && self.paths.is_narrow()
            && covered(&self.paths) != before
        {
            partition.narrowed.notify_waiters();
        }
    }
}

type NewPartition<'a> = &'a dyn Fn() -> Arc<Partition>;

#[derive(Default)]
pub(super) struct Scope {
    routes: Vec<Entry>,
    shared: Option<Arc<Partition>>,
    /// Routes with no entry go through the shared partition too.
    wide: bool,
    /// The server names its quotas, as GitHub does, and has named its main one.
    named: bool,
    main_named: bool,
}

fn path(call: &Call) -> u64 {
    fingerprint(call.dependency.uri().path())
}

impl Scope {
    pub(super) fn route(&self, call: &Call) -> Route {
        match self.named {
            true => Route::Resource(provider::resource_of(call.dependency.uri().path())),
            false => Route::Path(call.route()),
        }
    }

    /// The partition that a call waits in, if any.
    pub(super) fn partition_of(&self, call: &Call) -> Option<&Arc<Partition>> {
        let route = self.route(call);
        let entry = self.routes.iter().find(|entry| entry.route == route);
        let is_covered = entry.is_none_or(|entry| entry.paths.covers(|| path(call)));
        let partition = self.partition(route).filter(|_| is_covered)?;
        // One id's spent quota is no reason to turn away the calls for another.
        let is_for_several = entry.is_some_and(|entry| entry.paths.are_several());
        (!(is_for_several && partition.is_closed(call.now))).then_some(partition)
    }

    /// Whether the quota that a call waits for may be other ids' alone.
    pub(super) fn may_be_counted_apart(&self, call: &Call) -> bool {
        self.index_of(call).is_some_and(|index| {
            let Entry { paths, own, .. } = &self.routes[index];
            let is_advertised = own.is_some();
            paths.are_several() || (is_advertised && paths.may_spare(path(call)))
        })
    }

    fn index_of(&self, call: &Call) -> Option<usize> {
        let route = Route::Path(call.route());
        self.routes.iter().position(|entry| entry.route == route)
    }

    /// Parts the routes that joined the call's partition, or else frees the paths of its route that
    /// have not been refused.
    pub(super) fn narrow(&mut self, call: &Call, new_partition: NewPartition<'_>) {
        let Some(index) = self.index_of(call) else {
            return;
        };
        let (own, mut parted) = (self.routes[index].own.clone(), false);
        for entry in &mut self.routes {
            if entry.has_joined && entry.owns(own.as_ref()) {
                (entry.own, entry.has_joined, parted) = (Some(new_partition()), false, true);
            }
        }
        if !parted {
            self.routes[index].change_paths(self.shared.as_ref(), Paths::narrow);
        }
    }

    /// Stops following what is advertised on the routes that have refused no call, since a server
    /// that does not enforce one quota is unlikely to enforce those.
    pub(super) fn free_routes_never_refused(&mut self) {
        for entry in &mut self.routes {
            if matches!(entry.route, Route::Path(_)) && !entry.paths.any_refused() {
                entry.change_paths(self.shared.as_ref(), Paths::narrow);
            }
        }
    }

    /// Puts the call's route in the queue of the route that spends its quota, so that priority holds
    /// between them.
    pub(super) fn join_if_spent_by_another(&mut self, call: &Call) {
        let Some(index) = self.index_of(call).filter(|_| self.routes.len() > 1) else {
            return;
        };
        let entry = &self.routes[index];
        let own = entry.own.as_ref();
        let Some(own) = own.filter(|own| !entry.has_joined && own.has_other_users()) else {
            return;
        };
        let others = (self.routes.iter()).filter(|it| !it.owns(Some(own)));
        let mut partitions = others.filter_map(|it| it.own.as_ref().or(self.shared.as_ref()));
        if let Some(other) = partitions.find(|other| own.is_spent_by(other)).cloned() {
            let entry = &mut self.routes[index];
            (entry.own, entry.has_joined) = (Some(other), true);
        }
    }

    fn partition(&self, route: Route) -> Option<&Arc<Partition>> {
        match self.routes.iter().find(|entry| entry.route == route) {
            Some(entry) => entry.own.as_ref().or(self.shared.as_ref()),
            None => self.shared.as_ref().filter(|_| self.wide),
        }
    }

    /// The partition that a response speaks of, if any, given what it shows about the call's route.
    pub(super) fn assign(
        &mut self,
        call: &Call,
        sequence: u64,
        feedback: &Feedback<'_>,
        now: Instant,
        new_partition: NewPartition<'_>,
    ) -> Option<Arc<Partition>> {
        self.named |= feedback.resource.is_some();
        let route = self.route(call);
        if let Some(resource) = feedback.resource {
            let is_main = resource.eq_ignore_ascii_case(provider::MAIN_RESOURCE);
            self.main_named |= is_main;
            // A few paths count against a resource that only the answer reveals.
            if !is_main && self.main_named && route.resource().is_none() {
                return None;
            }
        }
        let refused = feedback.reply != Reply::Accepted;
        let advertises = self.named || !feedback.quotas.is_empty();
        let index = match self.routes.iter().position(|entry| entry.route == route) {
            Some(index) => index,
            None if self.routes.len() == MAX_ROUTES => {
                self.wide |= refused || advertises;
                return self
                    .wide
                    .then(|| self.shared.get_or_insert_with(new_partition).clone());
            }
            None if refused || advertises => {
                let own = (self.named || (advertises && !self.wide)).then(new_partition);
                if let Some(shared) = self.shared.as_ref().filter(|_| own.is_none()) {
                    shared.queue.update(Pacer::route_joined);
                }
                self.routes.push(Entry {
                    route,
                    own,
                    has_joined: false,
                    refusals: Some(0),
                    paths: Paths::default(),
                });
                self.routes.len() - 1
            }
            None => {
                self.route_works(None, sequence, new_partition);
                return self.partition(route).cloned();
            }
        };
        let entry = &mut self.routes[index];
        let partition = entry.own.as_ref().or(self.shared.as_ref());
        if !refused && !entry.paths.covers(|| path(call)) {
            partition?.queue.update(|pacer| {
                pacer.other_route_works(sequence);
                pacer.other_path_has(feedback.quotas, now);
            });
            // While it holds nobody back it goes on hearing the quota, and so is not forgotten.
            return partition.filter(|_| entry.paths.is_empty()).cloned();
        }
        if !self.named && (refused || feedback.quotas.iter().any(|quota| quota.remaining == 0)) {
            entry.change_paths(self.shared.as_ref(), |paths| {
                paths.met_limit(path(call), refused, feedback.is_retry);
            });
        }
        entry.refusals = entry
            .refusals
            .filter(|_| refused)
            .map(|count| count.saturating_add(1));
        if !refused {
            self.route_works(Some(index), sequence, new_partition);
        } else if !self.named {
            self.join_if_spent_together(index, now);
            self.wide |= self
                .routes
                .iter()
                .filter(|entry| entry.own.is_none())
                .count()
                > FEW;
        }
        let own = self.routes[index].own.clone();
        Some(own.unwrap_or_else(|| self.shared.get_or_insert_with(new_partition).clone()))
    }

    fn route_works(
        &mut self,
        index: Option<usize>,
        sequence: u64,
        new_partition: NewPartition<'_>,
    ) {
        let is_shared = index.map_or(self.wide, |index| self.routes[index].own.is_none());
        let mut others: Vec<_> = self.shared.iter().filter(|_| !is_shared).cloned().collect();
        for entry in self
            .routes
            .iter_mut()
            .filter(|entry| entry.refusals.is_some())
        {
            if is_shared && entry.refusals >= Some(OWN_LIMIT_AFTER) {
                entry.own.get_or_insert_with(new_partition);
            }
            others.extend(entry.own.clone());
        }
        others.retain(|other| index.is_none_or(|index| !self.routes[index].owns(Some(other))));
        for partition in others.iter().filter(|_| !self.named) {
            partition
                .queue
                .update(|pacer| pacer.other_route_works(sequence));
        }
    }

    /// Routes whose advertised quotas are spent until the same moment have the same quota.
    fn join_if_spent_together(&mut self, index: usize, now: Instant) {
        let Some(own) = self.routes[index].own.clone() else {
            return;
        };
        let Some(reset) = own.spent_until(now) else {
            return;
        };
        let is_same = |partition: &Arc<Partition>| {
            partition
                .spent_until(now)
                .is_some_and(|other| (other - reset).abs() <= SAME_RESET)
        };
        let partitions = self
            .routes
            .iter()
            .filter_map(|entry| entry.own.as_ref())
            .chain(&self.shared);
        let mut others = partitions.filter(|partition| !Arc::ptr_eq(partition, &own));
        if others.any(is_same) && self.shared.as_ref().is_none_or(is_same) {
            self.routes
                .iter_mut()
                .for_each(|entry| _ = entry.own.take_if(|partition| is_same(partition)));
            self.shared.get_or_insert(own);
        }
    }

    /// Gives a partition to one route, or to every route, and returns those partitions.
    pub(super) fn widen(
        &mut self,
        route: Option<Route>,
        new_partition: NewPartition<'_>,
    ) -> Vec<Arc<Partition>> {
        if let Some(partition) = route
            .filter(|_| self.named)
            .and_then(|route| self.partition(route))
        {
            return vec![partition.clone()];
        }
        self.wide = true;
        self.routes.iter_mut().for_each(|entry| entry.paths.widen());
        let shared = self.shared.get_or_insert_with(new_partition).clone();
        let own = self.routes.iter().filter_map(|entry| entry.own.clone());
        own.chain([shared]).collect()
    }

    /// Drops the partitions that have nothing to remember, and says whether that was all of them.
    pub(super) fn forget_idle(&mut self, now: Instant) -> bool {
        self.shared.take_if(|partition| partition.is_idle(now));
        self.wide &= self.shared.is_some();
        let shared = self.shared.is_some();
        (self.routes).retain(|entry| {
            entry
                .own
                .as_ref()
                .map_or(shared, |partition| !partition.is_idle(now))
        });
        self.routes.is_empty() && !shared
    }
}
