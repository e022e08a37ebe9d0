//! The members of a pool that a call has tried.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Shared by all the attempts of a call, hedges included.
#[derive(Default)]
pub(crate) struct Visits {
    pub(crate) members: Mutex<Vec<Visit>>,
    /// The idempotency key's binding to a member, held so that it is not evicted during the call.
    pub(crate) held: Mutex<Option<Arc<dyn Any + Send + Sync>>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Visit {
    pub(crate) member: u64,
    /// When the delay that the member asked for, as with `Retry-After`, ends.
    pub(crate) not_before: Option<Instant>,
}

impl Visits {
    pub(crate) fn record(&self, member: u64) {
        let mut members = self.members.lock();
        if members.iter().all(|it| it.member != member) {
            let not_before = None;
            members.push(Visit { member, not_before });
        }
    }

    /// Keeps the call away from a member that it has tried until `not_before`. Ignores any other
    /// id, such as the dependency of a stack inside a member.
    pub(crate) fn hold(&self, member: u64, not_before: Option<Instant>) {
        if let Some(visit) = (self.members.lock().iter_mut()).find(|it| it.member == member) {
            visit.not_before = visit.not_before.max(not_before);
        }
    }

    pub(crate) fn held_until(&self, member: u64) -> Option<Instant> {
        let members = self.members.lock();
        members.iter().find(|it| it.member == member)?.not_before
    }
}
