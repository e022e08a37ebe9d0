//! Obeys what the server says about its quota.

mod fleet;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::request::Parts;
use jiff::Timestamp;
use tokio::time::Instant;

use super::account::{Account, credential};
use super::advertised::Formats;
use super::fleet::Pauses;
use super::key_by::KeyBy;
use super::lane::Ticket;
use crate::classify::{Health, github};
use crate::clock;
use crate::dependency::fingerprint;
use crate::error::{Error, Fault};
use crate::pipeline::{Call, Next, Outbound, Outcome, Paced, Queue, Stage};
use crate::state::{Keyed, Patience};
use crate::telemetry::EventKind;

const HELD_BACK: Fault = Fault::RateLimited("the server's quota ran out meanwhile");
const NO_ROOM: Fault = Fault::RateLimited("the server's quota has no room in the time allowed");
const QUEUE_FULL: Fault = Fault::RateLimited("the queue for the server's quota is full");

/// Goes before any other queue, so that one credential's wait holds up nobody else.
#[derive(Clone, Debug)]
pub(crate) struct Pacing {
    pub(super) patience: Patience,
    pub(crate) last_check: LastCheck,
}

/// Goes after every queue. It sends back a call whose quota ran out while it waited there, and
/// learns from the answers to the rest.
#[derive(Clone)]
pub(crate) struct LastCheck {
    pub(super) enabled: bool,
    pub(super) formats: Formats,
    pub(super) quota_by: Option<Arc<dyn KeyBy>>,
    pub(super) fleet: Option<Arc<Pauses>>,
    accounts: Arc<Accounts>,
}

#[derive(Default)]
struct Accounts {
    by_key: Keyed<Account>,
    /// Until some server has spoken of its quota, calls need not look for a queue.
    any_paced: AtomicBool,
}

impl Pacing {
    pub(super) fn new(patience: Patience) -> Self {
        let last_check = LastCheck {
            enabled: true,
            formats: Formats::default(),
            quota_by: None,
            fleet: None,
            accounts: Arc::default(),
        };
        Self {
            patience,
            last_check,
        }
    }

    async fn wait_for_turn<R>(&self, call: &mut Call<'_>, head: &Parts) -> Option<Outcome<R>> {
        let account = self
            .last_check
            .accounts
            .by_key
            .get(self.last_check.key(call, head))?;
        let line = account.lane(head.uri.path()).line_if_paced()?;
        let refusal = call.queue(line, &(), &self.patience, Queue::Rate).await.err()?;
        let fault = if refusal.queue_full {
            QUEUE_FULL
        } else {
            NO_ROOM
        };
        Some(call.refuse(fault, Some(refusal.wait.min(clock::FOREVER))))
    }
}

impl Stage for Pacing {
    #[inline]
    async fn run<B: Send + 'static, N: Next<B>>(
        &self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
        next: &mut N,
    ) -> Outcome<N::Body> {
        loop {
            if self.last_check.accounts.any_paced.load(Ordering::Relaxed)
                && self.last_check.enabled
                && let Some(refusal) = Box::pin(self.wait_for_turn(call, request.head())).await
            {
                return refusal;
            }
            (call.paced_at, call.queued) = (call.now, false);
            let outcome = next.send(call, request).await;
            let held_back = outcome
                .result
                .as_ref()
                .is_err_and(|error| error.fault() == HELD_BACK);
            if !(held_back && request.is_unsent()) {
                return outcome;
            }
        }
    }
}

impl LastCheck {
    #[inline]
    fn key(&self, call: &Call<'_>, head: &Parts) -> u64 {
        let part = self
            .quota_by
            .as_ref()
            .map_or(0, |key_of| key_of.fingerprint(head));
        fingerprint((call.dependency.id(), credential(head), part))
    }

    #[inline(never)]
    fn learn<R>(
        &self,
        call: &Call<'_>,
        account: &Arc<Account>,
        ticket: Ticket<'_>,
        outcome: &mut Outcome<R>,
    ) {
        let Ok(response) = &mut outcome.result else {
            return;
        };
        let throttled = outcome.verdict.health == Health::Throttled;
        let delay = outcome.verdict.delay.filter(|_| throttled);
        if throttled {
            call.emit(EventKind::Throttled { delay });
        }
        let quotas = self.formats.read(response.headers(), Timestamp::now());
        if (throttled || !quotas.is_empty()) && !self.accounts.any_paced.load(Ordering::Relaxed) {
            self.accounts.any_paced.store(true, Ordering::Relaxed);
        }
        let resource = github::resource(response.headers());
        let Some(ticket) = account.reassign(ticket, call.dependency.uri().path(), resource) else {
            return;
        };
        let accepting = ticket.settle(call, throttled, delay, &quotas);
        if throttled {
            response.extensions_mut().insert(Paced { accepting });
        }
        if let Some(delay) = delay {
            // A delay that no spent quota explains is a secondary limit, which all resources share.
            let secondary = quotas.iter().all(|quota| quota.remaining > 0);
            if secondary {
                account.pause_every_resource(delay);
            }
            self.tell_fleet(call, account, delay, secondary);
        }
    }
}

impl Stage for LastCheck {
    #[inline]
    async fn run<B: Send + 'static, N: Next<B>>(
        &self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
        next: &mut N,
    ) -> Outcome<N::Body> {
        if !self.enabled {
            return next.send(call, request).await;
        }
        let account = self.accounts.by_key.get_or_insert(
            self.key(call, request.head()),
            call.now,
            Account::default,
        );
        if self.fleet.is_some()
            && let Some(news) = self.listen_to_fleet(call, request.head(), &account)
        {
            news.await;
            (call.now, call.queued) = (Instant::now(), true);
        }
        let lane = account.lane(request.head().uri.path());
        let waited = call.queued || call.now != call.paced_at;
        if waited && !lane.still_admits(call.paced_at, call.now) {
            return Outcome::refused(Error::new(HELD_BACK));
        }
        let ticket = lane.ticket(call.tally.attempts);
        let mut outcome = next.send(call, request).await;
        if let Ok(response) = &outcome.result
            && (outcome.verdict.health == Health::Throttled
                || !lane.is_open()
                || self.formats.may_apply(response.headers()))
        {
            self.learn(call, &account, ticket, &mut outcome);
        }
        outcome
    }
}

impl fmt::Debug for LastCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LastCheck")
            .field("enabled", &self.enabled)
            .finish_non_exhaustive()
    }
}
