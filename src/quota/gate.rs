//! Obeys what the server says about its quota.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use tokio::time::Instant;

use super::advertised::Formats;
use super::consumer::{Consumer, Feedback, Ticket};
#[cfg(feature = "redis")]
use super::fleet_pauses::Pauses;
use super::members::ForMembers;
use super::pacer::{Pacer, Reply};
use super::partition::ServerDelay;
use super::wait::{Turn, wait_for_turn};
use crate::call::{self, Call, CallResult, FinalCheck, time_answer};
use crate::classify::{Backpressure, Health};
use crate::clock;
use crate::dependency::fingerprint;
use crate::error::{Error, Fault};
use crate::key_by::KeyBy;
use crate::provider;
use crate::report::Report;
use crate::service::{Admission, Gate};
use crate::state::{Keyed, QueueLimits};
use crate::telemetry::EventKind;

/// When this many new credentials in a row are refused, the limit is taken to be the dependency's.
const NEW_CREDENTIALS: u32 = 5;

const NO_ROOM: Fault = Fault::RateLimited("the server's quota has no room in the time allowed");
const QUEUE_FULL: Fault = Fault::RateLimited("the queue for the server's quota is full");

/// Goes before any other queue, so that one credential's wait holds up nobody else. It takes back
/// its admission of a call whose quota ran out while it waited in those.
#[derive(Clone)]
pub(crate) struct QuotaGate {
    pub(crate) limits: QueueLimits,
    pub(crate) enabled: bool,
    pub(crate) formats: Formats,
    pub(crate) quota_by: Option<Arc<dyn KeyBy>>,
    #[cfg(feature = "redis")]
    pub(crate) fleet: Option<Arc<Pauses>>,
    consumers: Arc<Keyed<Consumer>>,
    pub(super) for_members: ForMembers,
}

pub(crate) struct Permit {
    consumer: Arc<Consumer>,
    turn: Turn,
    /// The fleet has just been asked for news of a pause.
    has_news: bool,
    /// Issued when it is sent.
    ticket: Option<Ticket>,
}

pub(crate) struct Claim {
    consumer: Arc<Consumer>,
    /// The attempt's turn, and a wait for news from the fleet that may undo it.
    unconfirmed: Option<(Turn, BoxFuture<'static, ()>)>,
    /// The attempt has left every queue, and the final check is made again after that wait.
    is_for_final_check: bool,
}

impl Gate for QuotaGate {
    type Permit = Permit;
    type Claim = Claim;

    const MAKES_FINAL_CHECK: bool = true;

    #[inline]
    fn try_admit(&self, call: &mut Call, head: &Parts) -> Result<Option<Permit>, Claim> {
        self.hand_down(call);
        if !self.applies_to(call) {
            return Ok(None);
        }
        call.read_credential(head);
        let consumer = self.consumer(call, head).into_owned();
        #[cfg(feature = "redis")]
        self.name_in_fleet(call, head, &consumer);
        let partition = consumer.partition(call);
        if partition.is_some_and(|partition| !partition.queue.try_pass(&(), call.now)) {
            return Err(Claim::new(consumer));
        }
        self.had_turn(call, consumer, Turn::Taken(call.now))
            .map(Some)
    }

    fn admit(&self, claim: &mut Claim) -> Admission<Permit> {
        let claim = std::mem::replace(claim, Claim::new(claim.consumer.clone()));
        Box::pin(self.clone().wait(claim))
    }

    fn recheck(&self, call: &mut Call, permit: &mut Permit) -> Option<Claim> {
        if call.final_check != FinalCheck::Due {
            return None;
        }
        call.final_check = FinalCheck::None;
        let has_news = std::mem::take(&mut permit.has_news);
        let news = (!has_news).then(|| self.listen_to_fleet(call, &permit.consumer));
        match news.flatten() {
            None if confirm(call, &permit.consumer, permit.turn) => None,
            news => Some(Claim {
                consumer: permit.consumer.clone(),
                is_for_final_check: news.is_some(),
                unconfirmed: news.map(|news| (permit.turn, news)),
            }),
        }
    }

    fn is_brief(&self, claim: &Claim) -> bool {
        claim.is_for_final_check
    }

    #[inline]
    fn sent(&self, call: &Call, permit: &mut Permit, _: Instant) {
        let earlier_attempts = call.attempts.count.saturating_sub(1);
        let retries = earlier_attempts.max(call.context.is_retry.into());
        permit.ticket = Some(permit.consumer.ticket(call, retries));
    }

    #[inline]
    fn settle<R>(&self, call: &mut Call, permit: Permit, result: &mut CallResult<R>) {
        let consumer = &permit.consumer;
        if let Some(ticket) = &permit.ticket
            && let Some(partition) = (ticket.partition.clone()).or_else(|| consumer.partition(call))
        {
            time_answer(&partition.queue, call, result);
        }
        if let (Ok(response), Some(ticket)) = (result, permit.ticket)
            && (!call.verdict.is_success()
                || consumer.has_partitions()
                || !consumer.has_been_accepted()
                || self.formats.may_apply(response.headers()))
            // What a pool's member says is about its own quota, which the pool follows.
            && (response.extensions().get::<Report>()).is_none_or(|below| below.member.is_none())
        {
            self.learn(
                call,
                consumer,
                ticket,
                response.status(),
                response.headers(),
            );
        }
    }
}

impl Claim {
    fn new(consumer: Arc<Consumer>) -> Self {
        Self {
            consumer,
            unconfirmed: None,
            is_for_final_check: false,
        }
    }
}

/// Whether a call that has waited elsewhere since its turn may still go.
fn confirm(call: &Call, consumer: &Consumer, turn: Turn) -> bool {
    match (turn, consumer.partition(call)) {
        (Turn::Taken(at), Some(partition)) => {
            (partition.queue).update(|pacer| pacer.confirm(at, call.now))
        }
        (Turn::Missed, Some(partition)) => !partition.queue.read(Pacer::has_relayed_pause),
        (_, None) => true,
    }
}

#[inline]
fn permit(call: &mut Call, consumer: Arc<Consumer>, turn: Turn) -> Permit {
    (call.queued, call.final_check) = (false, FinalCheck::Wanted);
    Permit {
        consumer,
        turn,
        has_news: false,
        ticket: None,
    }
}

impl QuotaGate {
    pub(crate) const DEFAULT_LIMITS: QueueLimits = QueueLimits {
        max_queue: 65_536,
        max_wait: std::time::Duration::from_secs(300),
        refuses_early: true,
    };

    pub(crate) fn new(limits: QueueLimits) -> Self {
        Self {
            limits,
            enabled: true,
            formats: Formats::default(),
            quota_by: None,
            #[cfg(feature = "redis")]
            fleet: None,
            consumers: Arc::default(),
            for_members: ForMembers::default(),
        }
    }

    #[cfg(not(feature = "redis"))]
    fn listen_to_fleet(&self, _: &Call, _: &Consumer) -> Option<BoxFuture<'static, ()>> {
        None
    }

    /// Admits a call that the quota has let go, unless the fleet may know of a pause.
    #[inline]
    fn had_turn(
        &self,
        call: &mut Call,
        consumer: Arc<Consumer>,
        turn: Turn,
    ) -> Result<Permit, Claim> {
        match self.listen_to_fleet(call, &consumer) {
            None => Ok(permit(call, consumer, turn)),
            Some(news) => Err(Claim {
                unconfirmed: Some((turn, news)),
                ..Claim::new(consumer)
            }),
        }
    }

    async fn wait(self, mut claim: Claim) -> Result<Option<Permit>, Error> {
        loop {
            let consumer = claim.consumer;
            if let Some((turn, news)) = claim.unconfirmed {
                news.await;
                if claim.is_for_final_check {
                    call::with(|call| {
                        (call.now, call.final_check) = (Instant::now(), FinalCheck::Due);
                    });
                    return Ok(Some(Permit {
                        consumer,
                        turn,
                        has_news: true,
                        ticket: None,
                    }));
                }
                let confirmed = call::with(|call| {
                    call.now = Instant::now();
                    confirm(call, &consumer, turn)
                });
                if confirmed {
                    return Ok(Some(call::with(|call| {
                        permit(call, consumer, turn.renewed(call.now))
                    })));
                }
            }
            let turn = wait_for_turn(&consumer, self.limits).await;
            let turn = turn.map_err(|refusal| {
                let fault = if refusal.queue_full {
                    QUEUE_FULL
                } else {
                    NO_ROOM
                };
                call::with(|call| call.refuse(fault, Some(refusal.wait.min(clock::FOREVER))))
            })?;
            match call::with(|call| self.had_turn(call, consumer, turn)) {
                Ok(permit) => return Ok(Some(permit)),
                Err(unconfirmed) => claim = unconfirmed,
            }
        }
    }

    #[inline]
    fn applies_to(&self, call: &Call) -> bool {
        self.enabled && !call.proxied
    }

    /// The consumer of the call's credential, or the dependency's if new credentials fare alike.
    #[inline]
    fn consumer(&self, call: &Call, head: &Parts) -> Cow<'_, Arc<Consumer>> {
        let part = self
            .quota_by
            .as_ref()
            .map_or(0, |key_of| key_of.fingerprint(head));
        let key = fingerprint((call.dependency.id(), call.credential, part));
        let own = self
            .consumers
            .get_or_insert(key, call.now, || Consumer::new(call.now));
        if own.has_been_accepted() {
            return own;
        }
        let is_shared = |all: &Cow<'_, Arc<Consumer>>| {
            all.new_credentials_refused.load(Ordering::Relaxed) >= NEW_CREDENTIALS
        };
        self.consumers
            .get(call.dependency.id())
            .filter(is_shared)
            .unwrap_or(own)
    }

    /// Keeps count of the new credentials that are refused, as when each call has a new token.
    fn count_new_credential(
        &self,
        call: &Call,
        consumer: &Arc<Consumer>,
        is_new: bool,
        throttled: bool,
    ) {
        let (consumers, key) = (&self.consumers, call.dependency.id());
        let all = match throttled {
            true => Some(consumers.get_or_insert(key, call.now, || Consumer::new(call.now))),
            false => consumers.get(key),
        };
        let Some(all) = all else { return };
        let count = &all.new_credentials_refused;
        let is_shared = Arc::ptr_eq(&all, consumer);
        if throttled && !is_shared && is_new && call.attempts.count == 1 {
            count.fetch_add(1, Ordering::Relaxed);
        } else if !throttled && consumer.is_unused() != is_shared && !all.has_partitions() {
            count.store(0, Ordering::Relaxed);
        }
    }

    #[inline(never)]
    fn learn(
        &self,
        call: &mut Call,
        consumer: &Arc<Consumer>,
        ticket: Ticket,
        status: StatusCode,
        headers: &HeaderMap,
    ) {
        let unavailable = status == StatusCode::SERVICE_UNAVAILABLE && call.verdict.retry;
        let reply = match call.verdict.health {
            Health::Throttled => Reply::Throttled,
            // A call that can go elsewhere should, if this may be an outage.
            Health::Failure if unavailable && !call.context.has_alternative => Reply::Unavailable,
            _ => Reply::Accepted,
        };
        let delay = call.verdict.delay.filter(|_| reply != Reply::Accepted);
        let quotas = self.formats.read(headers, Timestamp::now());
        let feedback = Feedback {
            reply,
            is_retry: ticket.retries > 0,
            delay,
            quotas: &quotas,
            resource: provider::resource(headers),
        };
        // Attempts that go through a partition are numbered there, so the consumer still looks unused.
        let is_new = consumer.is_unused() && !consumer.has_partitions();
        let assessment = consumer.settle(call, ticket, &feedback);
        let throttled = assessment.throttled || reply == Reply::Throttled;
        self.count_new_credential(call, consumer, is_new, throttled);
        if !throttled {
            return;
        }
        call.emit(EventKind::Throttled { delay });
        call.verdict.health = Health::Throttled;
        if let Some(delay) = delay {
            let spent = quotas.iter().any(|quota| quota.remaining == 0);
            let secondary = provider::limits_every_resource(headers, spent);
            if secondary {
                consumer.pause(
                    None,
                    ServerDelay {
                        delay,
                        // GitHub says that it is for every call.
                        trial_after: f64::INFINITY,
                    },
                );
            }
            #[cfg(feature = "redis")]
            if assessment.pauses_every_route || provider::has_resources(headers) {
                self.tell_fleet(call, consumer, delay, secondary);
            }
        }
        let accepting = assessment.accepting;
        call.verdict.backpressure = Some(Backpressure { accepting });
    }
}

impl fmt::Debug for QuotaGate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QuotaGate")
            .field("enabled", &self.enabled)
            .finish_non_exhaustive()
    }
}
