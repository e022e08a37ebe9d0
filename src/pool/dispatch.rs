//! Sends a request to one member, and on to others while they certainly do not process it.

use std::sync::Arc;

use tokio::time::Instant;
use tower_service::Service;

use super::admission::{QuotaPermit, Search};
use super::binding::Binding;
use super::handle::Pool;
use super::lease::Lease;
use super::load::Ending;
use super::member::Endpoint;
use crate::body::Body;
use crate::call::{
    self, Call, CallResult, Outcome, Outgoing, RequestCopy, Resumption, Visit, Watch, cause_of,
};
use crate::classify::{Health, Verdict};
use crate::clock;
use crate::error::{Error, ErrorKind, Fault, Phase};
use crate::quota::QuotaGate;
use crate::report::Report;
use crate::service::{Attempt, Gate};
use crate::state::shutdown;
use crate::telemetry::EventKind;

/// The most members that a call moves through, so that a large pool does not multiply the load of
/// an outage. A refused credential is exempt, since that member is then set aside.
const MAX_VISITS: usize = 8;

const OTHER_ORIGIN: Fault =
    Fault::Invalid("the credential of the pool's member is for another origin");
const UNFIT: Fault = Fault::Invalid("the request could not be rewritten for the pool's member");

pub(super) async fn dispatch<B: Send + 'static>(
    pool: Pool<B>,
    mut request: Outgoing<B>,
) -> CallResult<Body> {
    let own_quota = call::with(|call| QuotaGate::from_above(call));
    let (mut search, mut copy) = call::with(|call| {
        let binding = (!pool.shares_keys)
            .then(|| Binding::of(&pool.members.bindings, call, &request.head))
            .flatten();
        // The key does not make the write safe to send elsewhere.
        if binding.is_some() {
            call.watch = Watch::Everything;
        }
        let search = Search {
            pool: &pool,
            quota: own_quota.as_ref().unwrap_or(&pool.members.quota),
            binding,
            source: (Resumption::of(&request.head.extensions))
                .and_then(|it| pool.id_of(it.member()?)),
            proxied: call.proxied,
            is_moving_on: false,
        };
        (search, RequestCopy::of(call, &request, call.replay_cap))
    });
    let (mut lease, mut permit) = search.admit(&request.head).await?;
    let mut best: Option<Outcome<Body>> = None;
    // Whether moving on has helped, if the call has done so because it was throttled.
    let (mut was_throttled, mut helped) = (false, None);
    let best = loop {
        let member = lease.member.clone();
        let mut outcome = attempt(&search, lease, permit, request).await;
        let is_throttled = outcome.verdict.asks_to_wait();
        helped = was_throttled.then_some(!is_throttled).or(helped);
        was_throttled = is_throttled;
        let moves_on = call::with(|call| {
            record(call, &search, &member, &outcome);
            should_move_on(call, &search, &member, &outcome)
        });
        let copy = copy.as_mut().filter(|_| moves_on);
        let mut next = None;
        if let Some(copy) = copy
            && outcome
                .buffer_and_rewind(Instant::now(), Some(&mut copy.body))
                .await
        {
            next = call::with(|call| {
                call.now = Instant::now();
                let cause = cause_of(&outcome.result);
                call.emit(EventKind::FailedOver { cause });
                copy.request(call)
            });
        }
        let mut outcome = match best {
            Some(earlier) if is_better(&earlier, &outcome) => earlier,
            _ => outcome,
        };
        let Some(next) = next else { break outcome };
        search.is_moving_on = true;
        let Some(admitted) = search.admit_now(&next.head) else {
            // The retry will wait for whichever member has room first, which may be sooner.
            outcome.verdict = outcome.verdict.with_delay(None).with_retry(true);
            break outcome;
        };
        ((lease, permit), request, best) = (admitted, next, Some(outcome));
    };
    if let Some(helped) = helped {
        let now = pool.members.clock(Instant::now());
        (pool.members.common_limit).moved_on(helped || !pool.has_only_replicas(), now);
    }
    call::with(|call| {
        call.is_classified = best.result.is_ok();
        best.pass_up(call)
    })
}

async fn attempt<B: Send + 'static>(
    search: &Search<'_, B>,
    mut lease: Lease<'_, B>,
    mut quota: QuotaPermit,
    mut request: Outgoing<B>,
) -> Outcome<Body> {
    let member = lease.member.clone();
    let (address, breaker) = (&member.address, &member.circuit.breaker);
    let deadline = call::with(|call| call.deadline);
    let refused = |fault| Outcome {
        result: Err(Error::new(fault)),
        verdict: Verdict::REFUSED,
    };
    if !member.may_be_sent_to(&request.head.uri) {
        return refused(OTHER_ORIGIN);
    }
    let request = match address.change_head(&mut request.head) {
        Some(()) => address.change_body(request, deadline).await,
        None => None,
    };
    let Some(request) = request else {
        return refused(UNFIT);
    };
    let circuit = call::with(|call| {
        if address.rewrite_body.is_some() {
            call.now = Instant::now();
        }
        call.emit(EventKind::Picked);
        // The stack above has emitted `Attempt` for the first member.
        if search.is_moving_on {
            let number = call.attempt_number() + 1;
            call.emit(EventKind::Attempt { number });
        }
        if let Some(visits) = &call.visits {
            visits.record(member.instance);
        }
        let mut permit = member.circuit.admit(call)?;
        breaker.sent(call, &mut permit, call.now);
        Some(permit)
    });
    let sending = Attempt::new(member.service.clone()).call(request);
    if let Some(permit) = &mut quota {
        call::with(|call| search.quota.sent(call, permit, call.now));
    }
    let mut result = sending.await;
    call::with(|call| {
        if let Some(permit) = quota {
            search.quota.settle(call, permit, &mut result);
        }
        let verdict = call.verdict;
        if result
            .as_ref()
            .is_err_and(|error| is_members_fault(error, &lease))
        {
            call.verdict.health = Health::Failure;
        }
        let ending = ending(call.verdict, &member);
        if lease.end(ending)
            && let Some(permit) = circuit
        {
            breaker.settle(call, permit, &mut result);
        }
        call.verdict = verdict;
        if ending == Ending::CredentialRefused {
            let cause = cause_of(&result);
            call.emit(EventKind::SetAside { cause });
        }
        let report = match &mut result {
            Ok(response) => response.extensions_mut().get_or_insert(Report::FIRST_TRY),
            Err(error) => error.report_mut(),
        };
        report.member = Some(member.name.clone());
        Outcome::new(call, result)
    })
}

/// Whether the error counts against this member, even if its verdict is neutral.
fn is_members_fault<B>(error: &Error, lease: &Lease<'_, B>) -> bool {
    match error.kind() {
        ErrorKind::Connect | ErrorKind::CircuitOpen | ErrorKind::NoMember | ErrorKind::Token => {
            true
        }
        ErrorKind::Timeout => lease.is_overdue(),
        _ => false,
    }
}

fn ending<B>(verdict: Verdict, member: &Endpoint<B>) -> Ending {
    match verdict.health {
        _ if verdict.refuses_credential() && member.address.has_own_credential => {
            Ending::CredentialRefused
        }
        Health::Success if verdict.is_success() => Ending::Answered,
        Health::Success => Ending::Rejected,
        Health::Failure => Ending::Failed,
        // A throttled write that may have been processed cannot move on, so this is as bad as a
        // failure.
        Health::Throttled if verdict.processed => Ending::Failed,
        _ => Ending::Inconclusive,
    }
}

/// Notes what the call's later attempts must know.
fn record<B>(
    call: &mut Call,
    search: &Search<'_, B>,
    member: &Endpoint<B>,
    outcome: &Outcome<Body>,
) {
    let verdict = outcome.verdict;
    match &search.binding {
        Some(binding) if !verdict.processed => binding.release(),
        Some(binding) if verdict.is_success() => binding.answered(),
        _ => {}
    }
    if !verdict.is_success() {
        let visits = call.visits.get_or_insert_default();
        let delay = verdict.delay.filter(|delay| !delay.is_zero());
        visits.record(member.instance);
        visits.hold(
            member.instance,
            delay.map(|delay| clock::after(Instant::now(), delay)),
        );
        *visits.held.lock() = search.binding.clone().map(|it| it as Arc<_>);
    }
}

fn should_move_on<B>(
    call: &Call,
    search: &Search<'_, B>,
    member: &Endpoint<B>,
    outcome: &Outcome<Body>,
) -> bool {
    let (verdict, Some(visits)) = (outcome.verdict, &call.visits) else {
        return false;
    };
    let visits = visits.members.lock();
    let members = &search.pool.members;
    let has_common_limit = || {
        verdict.asks_to_wait()
            && !search.is_moving_on
            && !(members.common_limit).lets_move_on(members.clock(Instant::now()))
    };
    let is_worthwhile = match &outcome.result {
        _ if shutdown::has_begun() => false,
        _ if ending(verdict, member) == Ending::CredentialRefused => {
            !verdict.processed || call.repeatable
        }
        _ if visits.len().max(call.attempts.count as usize) >= MAX_VISITS => false,
        Err(error) if error.phase() == Some(Phase::Deadline) => false,
        Err(error) => {
            !verdict.processed && (error.kind() != ErrorKind::Request || error.fault() == UNFIT)
        }
        // A proxied client's rate limit is its own, and applies at every replica.
        Ok(_) if call.proxied => false,
        Ok(_) if has_common_limit() => false,
        // One member's delay is no reason to keep the call from the others.
        Ok(_) => {
            verdict.retry && (!verdict.processed || (call.repeatable && verdict.asks_to_wait()))
        }
    };
    is_worthwhile && search.bound_member().is_none() && search.pool.has_untried(&visits)
}

/// Of two members' refusals, the caller gets the one that allows the soonest retry. One that may have
/// been processed is never hidden behind an earlier one.
fn is_better(earlier: &Outcome<Body>, later: &Outcome<Body>) -> bool {
    let (a, b) = (earlier.verdict, later.verdict);
    !b.processed
        && !earlier.is_refusal()
        && (later.is_refusal() || (a.retry && (!b.retry || a.delay < b.delay)))
}

impl<B> Pool<B> {
    fn id_of(&self, name: &str) -> Option<u64> {
        let balancer = self.members.balancer.lock();
        let slot = balancer.slots().iter().find(|it| *it.member.name == *name);
        slot.map(|it| it.member.id)
    }

    /// Whether all members are in one tier and use the caller's credential. Otherwise moving on
    /// after throttling is what the pool is for.
    fn has_only_replicas(&self) -> bool {
        let balancer = self.members.balancer.lock();
        let slots = balancer.slots();
        (slots.iter()).all(|it| it.tier == slots[0].tier && !it.member.address.has_own_credential)
    }

    fn has_untried(&self, visits: &[Visit]) -> bool {
        let balancer = self.members.balancer.lock();
        let is_tried = |id| visits.iter().any(|visit| visit.member == id);
        (balancer.slots().iter()).any(|slot| slot.is_serving() && !is_tried(slot.member.instance))
    }
}
