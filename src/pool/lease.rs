//! An attempt's hold on a member.

use std::sync::Arc;

use tokio::time::Instant;

use super::handle::Members;
use super::load::{Ending, Flight};
use super::member::Endpoint;

/// Counts towards the member's load until it ends or is dropped.
pub(super) struct Lease<'a, B> {
    members: &'a Members<B>,
    pub(super) member: Arc<Endpoint<B>>,
    /// Where the member was when it was picked.
    index: usize,
    flight: Option<Flight>,
}

impl<'a, B> Lease<'a, B> {
    pub(super) fn new(
        members: &'a Members<B>,
        member: Arc<Endpoint<B>>,
        index: usize,
        flight: Flight,
    ) -> Self {
        Self {
            members,
            member,
            index,
            flight: Some(flight),
        }
    }

    /// Whether it has taken over twice as long as the member's answers do.
    pub(super) fn is_overdue(&self) -> bool {
        let time = self.members.clock(Instant::now());
        self.flight
            .is_some_and(|flight| time - flight.sent > 2.0 * flight.expected)
    }

    /// Records the result. Returns false if it is stale: the member has left, or a probe has reset
    /// its statistics.
    pub(super) fn end(&mut self, ending: Ending) -> bool {
        let Some(flight) = self.flight.take() else {
            return false;
        };
        let time = self.members.clock(Instant::now());
        let mut balancer = self.members.balancer.lock();
        let slots = balancer.slots();
        let is_here = |index: &usize| {
            (slots.get(*index)).is_some_and(|it| Arc::ptr_eq(&it.member, &self.member))
        };
        let index = [self.index].into_iter().chain(0..slots.len()).find(is_here);
        index.is_some_and(|index| balancer.end(index, flight, ending, time))
    }
}

impl<B> Drop for Lease<'_, B> {
    fn drop(&mut self) {
        self.end(Ending::Inconclusive);
    }
}
