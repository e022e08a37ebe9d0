use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::balancer::{Balancer, Circuit};
use super::binding::Binding;
use super::common_limit::CommonLimit;
use super::member::{Endpoint, IntoMember, Member};
use crate::body::Body;
use crate::check::{self, setting};
use crate::circuit_breaker::CircuitCounts;
use crate::clock;
use crate::dependency::{ServiceId, fingerprint};
use crate::quota::QuotaGate;
use crate::rate_limit::RateLimitLayer;
use crate::state::Keyed;
use crate::target::Client;
use crate::telemetry::CircuitState;

/// A service that sends each attempt to one of its [`Member`]s, and goes under the stack.
///
/// It favours fast, healthy members with quota left. A retry or hedge goes to a member that the call
/// has not tried, and a request that a member certainly did not process moves on at once.
///
/// Clones share their members, so a clone is the handle with which to change them. `B` is the type
/// of the request body, and is inferred.
pub struct Pool<B = Body> {
    pub(super) members: Arc<Members<B>>,
    pub(super) shares_keys: bool,
    /// Members with no credential of their own get the request's, whatever their origin.
    has_replicas: bool,
}

pub(super) struct Members<B> {
    pub(super) balancer: Mutex<Balancer<Arc<Endpoint<B>>>>,
    pub(super) bindings: Keyed<Binding>,
    /// For calls whose stack has no quota settings of its own.
    pub(super) quota: Arc<QuotaGate>,
    pub(super) common_limit: CommonLimit,
    pub(super) service: ServiceId,
    made: Instant,
}

impl<B> Members<B> {
    #[inline]
    pub(super) fn clock(&self, now: Instant) -> f64 {
        now.saturating_duration_since(self.made).as_secs_f64()
    }
}

impl<B> Circuit for Arc<Endpoint<B>> {
    #[inline]
    fn is_closed(&self) -> bool {
        self.circuit.is_closed()
    }
}

/// One member of a pool, at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemberStatus {
    /// Its name.
    pub name: Arc<str>,
    /// The state of its circuit. It is ejected unless that is closed.
    pub state: CircuitState,
    /// Whether its credential was refused or is spent.
    pub set_aside: bool,
    /// The average time to its response heads, once it has given one.
    pub latency: Option<Duration>,
    /// The attempts that are waiting for its response head.
    pub in_flight: u32,
    /// What its circuit has seen.
    pub counts: CircuitCounts,
}

impl<B> Pool<B> {
    /// A pool of these services, clients or [`Member`]s.
    ///
    /// # Panics
    ///
    /// If two members were given the same name.
    #[track_caller]
    pub fn new<Kind>(members: impl IntoIterator<Item: IntoMember<B, Kind>>) -> Self {
        let pool = Self::default();
        for (earlier, member) in members.into_iter().enumerate() {
            pool.insert(member);
            let is_new = pool.members.balancer.lock().slots().len() > earlier;
            setting(
                "name",
                check::require(is_new, (), "must differ between members"),
            );
        }
        pool
    }

    /// A pool of one service's replicas at these origins, behind one client. Each is named by its
    /// origin, and is trusted with the request's credentials, as is any that is [inserted](Self::insert) later
    /// and has none of its own.
    ///
    /// # Panics
    ///
    /// If an origin is not a scheme and a host alone.
    #[track_caller]
    pub fn replicas<Kind>(
        client: impl Client<B, Kind> + Clone,
        origins: impl IntoIterator<Item: AsRef<str>>,
    ) -> Self {
        let pool = Self {
            has_replicas: true,
            ..Self::default()
        };
        for origin in origins {
            pool.insert(Member::new(client.clone()).origin(origin.as_ref()));
        }
        pool
    }

    /// Says that every member knows the idempotency keys that any has seen, as replicas with one
    /// database do. Otherwise a keyed write that a member may have processed is retried only there.
    #[must_use]
    pub fn shares_idempotency_keys(mut self) -> Self {
        self.shares_keys = true;
        self
    }

    /// Adds a member, in place of any that has the name that it was given. Returns its name.
    pub fn insert<Kind>(&self, member: impl IntoMember<B, Kind>) -> Arc<str> {
        let mut member = member.into_member();
        member.address.keep_credentials |= self.has_replicas && !member.address.has_own_credential;
        // Declared first so that it is dropped after the lock is released: dropping a member runs
        // the user's code.
        let _replaced;
        let mut balancer = self.members.balancer.lock();
        let find = |name: &str| (balancer.slots().iter()).position(|it| *it.member.name == *name);
        let name = member.name.clone().unwrap_or_else(|| {
            let origin = member.address.origin().map(|origin| origin.to_string());
            let numbered = (balancer.slots().len() + 1..).map(|number| format!("member-{number}"));
            let free = origin
                .into_iter()
                .chain(numbered)
                .find(|name| find(name).is_none());
            free.unwrap_or_default().into()
        });
        _replaced = find(&name).map(|index| balancer.remove(index));
        let (weight, tier) = (member.weight, member.tier);
        let id = fingerprint((self.members.service, &name));
        let endpoint = member.join(name.clone(), id);
        balancer.insert(Arc::new(endpoint), weight, tier);
        name
    }

    /// Removes the member of this name, and returns whether there was one. Attempts under way finish.
    pub fn remove(&self, name: &str) -> bool {
        let mut balancer = self.members.balancer.lock();
        let index = (balancer.slots().iter()).position(|it| *it.member.name == *name.trim());
        let removed = index.map(|index| balancer.remove(index));
        drop(balancer);
        removed.is_some()
    }

    /// Each member, in the order of their tiers.
    pub fn members(&self) -> Vec<MemberStatus> {
        let balancer = self.members.balancer.lock();
        let loads: Vec<_> = (balancer.slots().iter())
            .map(|slot| (slot.member.clone(), slot.load.clone()))
            .collect();
        // Reading a circuit's status can run the user's hook, so release the lock first.
        drop(balancer);
        let statuses = loads.into_iter().map(|(member, load)| {
            let (state, counts) = member.circuit.status();
            MemberStatus {
                name: member.name.clone(),
                state,
                set_aside: load.is_set_aside(),
                latency: load.averages.latency.map(clock::seconds),
                in_flight: load.in_flight,
                counts,
            }
        });
        statuses.collect()
    }
}

/// A pool with no members yet.
impl<B> Default for Pool<B> {
    fn default() -> Self {
        Self {
            members: Arc::new(Members {
                balancer: Mutex::new(Balancer::new()),
                bindings: Keyed::default(),
                quota: Arc::new(RateLimitLayer::adaptive().quota),
                common_limit: CommonLimit::default(),
                service: ServiceId::next(),
                made: Instant::now(),
            }),
            shares_keys: false,
            has_replicas: false,
        }
    }
}

impl<B> Clone for Pool<B> {
    fn clone(&self) -> Self {
        Self {
            members: self.members.clone(),
            ..*self
        }
    }
}

impl<B> fmt::Debug for Pool<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("members", &self.members())
            .finish_non_exhaustive()
    }
}
