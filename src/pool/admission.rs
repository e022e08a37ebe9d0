//! Finds a member for an attempt, and waits if none has quota left.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::request::Parts;
use tokio::time::{Instant, timeout_at};

use super::balancer::Pick;
use super::binding::Binding;
use super::handle::Pool;
use super::lease::Lease;
use super::member::Endpoint;
use crate::call::{self, Call, Reached, Visit};
use crate::error::{Error, Fault};
use crate::quota::QuotaGate;
use crate::service::{Admission, Gate};
use crate::state::shutdown;

/// The most members in whose queues one call waits at once.
const MAX_QUEUES: usize = 16;
/// How often a waiting call looks for a member that has joined or recovered.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

const EMPTY: Fault = Fault::NoMember("the pool has no members");
const GONE: Fault =
    Fault::NoMember("the member that may have processed this idempotency key has left the pool");
const TOO_SOON: Fault = Fault::RateLimited("every member has asked this call to wait");

pub(super) type QuotaPermit = Option<<QuotaGate as Gate>::Permit>;

/// One request's search for a member.
pub(super) struct Search<'a, B> {
    pub(super) pool: &'a Pool<B>,
    pub(super) quota: &'a QuotaGate,
    pub(super) binding: Option<Arc<Binding>>,
    /// The member that began the download which this request resumes.
    pub(super) source: Option<u64>,
    /// The stack above passes on other people's requests.
    pub(super) proxied: bool,
    /// A member has just turned the request away, so only an untried one is worth trying at once.
    pub(super) is_moving_on: bool,
}

/// A member that had no room.
struct Full<B> {
    member: Arc<Endpoint<B>>,
    claim: <QuotaGate as Gate>::Claim,
    /// `None` until the call joins its queue, and once that has refused it.
    queue: Option<Admission<<QuotaGate as Gate>::Permit>>,
    refusal: Option<Error>,
}

impl<'a, B> Search<'a, B> {
    /// Admits a request that need not wait.
    pub(super) fn admit_now(&self, head: &Parts) -> Option<(Lease<'a, B>, QuotaPermit)> {
        call::with(|call| self.try_admit(call, head, &mut Vec::new()))
    }

    pub(super) async fn admit(&self, head: &Parts) -> Result<(Lease<'a, B>, QuotaPermit), Error> {
        let mut full = Vec::new();
        loop {
            if let Some(admitted) = call::with(|call| self.try_admit(call, head, &mut full)) {
                return Ok(admitted);
            }
            let Some(wake) = call::with(|call| self.join_queues(call, &mut full)) else {
                return Err(call::with(|call| self.refusal(call, full)));
            };
            let turn = timeout_at(wake, poll_fn(|cx| self.poll_queues(&mut full, cx)));
            // The gates above may give the call's slot to another meanwhile.
            let turn = Reached::QUEUE.during(Reached::QUOTA.during(turn)).await;
            if shutdown::has_begun() && !matches!(turn, Ok(Some(_))) {
                return Err(call::with(|call| call.refuse(Fault::ShuttingDown, None)));
            }
            let admitted = call::with(|call| {
                call.now = Instant::now();
                let (member, permit) = turn.ok()??;
                // It may have been ejected or removed meanwhile.
                let lease = self.pick(call, |it| it.id == member.id)?;
                self.address(call, &member);
                self.bind(&member).then_some((lease, permit))
            });
            if let Some(admitted) = admitted {
                return Ok(admitted);
            }
        }
    }

    fn try_admit(
        &self,
        call: &mut Call,
        head: &Parts,
        full: &mut Vec<Full<B>>,
    ) -> Option<(Lease<'a, B>, QuotaPermit)> {
        loop {
            let lease = self.pick(call, |it| full.iter().all(|full| full.member.id != it.id))?;
            let member = lease.member.clone();
            self.address(call, &member);
            match self.quota.try_admit(call, head) {
                Ok(permit) if self.bind(&member) => return Some((lease, permit)),
                Ok(_) => {}
                Err(claim) => full.push(Full {
                    member,
                    claim,
                    queue: None,
                    refusal: None,
                }),
            }
        }
    }

    /// The only member that may have the request, if there is one.
    pub(super) fn bound_member(&self) -> Option<u64> {
        (self.binding.as_ref()).map_or(self.source, |binding| binding.member())
    }

    /// Binds the request's key to the member, unless another attempt has just bound it elsewhere.
    fn bind(&self, member: &Endpoint<B>) -> bool {
        (self.binding.as_ref()).is_none_or(|binding| binding.bind(member.id))
    }

    /// Points the call at this member. A member with its own credential has one quota, whoever the
    /// caller is.
    fn address(&self, call: &mut Call, member: &Endpoint<B>) {
        let (name, is_own) = (member.name.clone(), member.address.has_own_credential);
        call.dependency.become_member(name, member.instance);
        call.credential = (is_own.then_some(0)).or(call.context.credential.map(Into::into));
        call.proxied = self.proxied && !is_own;
    }

    fn pick(&self, call: &Call, wanted: impl Fn(&Endpoint<B>) -> bool) -> Option<Lease<'a, B>> {
        let members = &*self.pool.members;
        let visits = call.visits.as_ref().map(|visits| visits.members.lock());
        let visits = visits.as_ref().map_or(&[][..], |visits| visits);
        let visit = |it: &Endpoint<B>| visits.iter().find(|visit| visit.member == it.instance);
        let bound = self.bound_member();
        let may_return = |visit: &Visit| visit.not_before.is_none_or(|time| time <= call.now);
        let is_open = |it: &Endpoint<B>| {
            bound.is_none_or(|id| id == it.id) && visit(it).is_none_or(may_return)
        };
        let allowed = |it: &Arc<Endpoint<B>>| wanted(it) && is_open(it);
        let untried = |it: &Arc<Endpoint<B>>| visit(it).is_none() && allowed(it);

        let time = members.clock(call.now);
        let mut balancer = members.balancer.lock();
        let mut pick: Option<Pick> = balancer.pick(time, call.repeatable, untried);
        if pick.is_none() && !visits.is_empty() && !self.is_moving_on {
            pick = balancer.pick(time, call.repeatable, allowed);
        }
        // A serving member that has no room is worth waiting for.
        if pick.is_none()
            && !self.is_moving_on
            && !(balancer.slots().iter()).any(|slot| slot.is_serving() && is_open(&slot.member))
        {
            pick = (balancer.pick_any(time, untried)).or_else(|| balancer.pick_any(time, allowed));
        }
        let pick = pick?;
        let member = balancer.slots()[pick.index].member.clone();
        let flight = balancer.start(pick, time);
        Some(Lease::new(members, member, pick.index, flight))
    }

    /// Returns when to look again, or `None` if there is nothing to wait for.
    fn join_queues(&self, call: &Call, full: &mut [Full<B>]) -> Option<Instant> {
        let mut wake = None;
        for full in full
            .iter_mut()
            .filter(|it| it.refusal.is_none())
            .take(MAX_QUEUES)
        {
            full.queue
                .get_or_insert_with(|| self.quota.admit(&mut full.claim));
            wake = Some(call.now + LOOK_AGAIN);
        }
        let named = self.named_times(call).min();
        wake.map(|wake| named.map_or(wake, |named| named.min(wake)))
    }

    /// The future times at which the delays that members gave this call end.
    fn named_times(&self, call: &Call) -> impl Iterator<Item = Instant> {
        let visits = (call.visits.as_ref()).map(|visits| visits.members.lock().clone());
        let times = visits.into_iter().flatten().filter_map(|it| it.not_before);
        times.filter(|time| *time > call.now)
    }

    /// The first member whose turn comes, or `None` once a queue has refused the call.
    fn poll_queues(
        &self,
        all: &mut Vec<Full<B>>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<(Arc<Endpoint<B>>, QuotaPermit)>> {
        let mut was_refused = false;
        for (index, full) in all.iter_mut().enumerate() {
            let Some(queue) = &mut full.queue else {
                continue;
            };
            call::with(|call| self.address(call, &full.member));
            match queue.as_mut().poll(cx) {
                Poll::Ready(Ok(permit)) => {
                    return Poll::Ready(Some((all.remove(index).member, permit)));
                }
                Poll::Ready(Err(error)) => {
                    (full.queue, full.refusal, was_refused) = (None, Some(error), true);
                }
                Poll::Pending => {}
            }
        }
        if was_refused {
            Poll::Ready(None)
        } else {
            shutdown::poll_begun().map(|()| None)
        }
    }

    #[cold]
    fn refusal(&self, call: &mut Call, full: Vec<Full<B>>) -> Error {
        let refusals = full.into_iter().filter_map(|full| full.refusal);
        if let Some(soonest) = refusals.min_by_key(Error::retry_after) {
            return soonest;
        }
        let wait = self.named_times(call).min().map(|time| time - call.now);
        let is_bound = self
            .binding
            .as_ref()
            .is_some_and(|it| it.member().is_some());
        let fault = match wait {
            Some(_) => TOO_SOON,
            None if is_bound => GONE,
            None => EMPTY,
        };
        let mut error = call.refuse(fault, wait);
        error.report_mut().processed |= is_bound;
        error
    }
}
