//! Obeys what the server says about its quota.

mod fleet;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::StatusCode;
use http::request::Parts;
use jiff::Timestamp;
use tokio::time::Instant;

use super::account::{Account, Feedback, Ticket};
use super::advertised::Formats;
use super::caller::credential;
use super::fleet::Pauses;
use super::key_by::KeyBy;
use super::pacer::{Pause, Reply};
use crate::classify::{Health, github};
use crate::clock;
use crate::dependency::fingerprint;
use crate::error::{Error, Fault};
use crate::pipeline::{Call, Next, Outbound, Outcome, Paced, Queue, Stage};
use crate::state::{Keyed, Patience};
use crate::telemetry::EventKind;

/// When this many new credentials in a row are refused, the limit is taken to be the dependency's.
const NEW_CREDENTIALS: u32 = 5;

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
        let lane = self.last_check.account(call, head).lane(call)?;
        let refusal = call
            .queue(&lane.line, &(), &self.patience, Queue::Rate)
            .await
            .err()?;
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
                && self.last_check.applies_to(call)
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
    fn applies_to(&self, call: &Call<'_>) -> bool {
        self.enabled && !call.proxied
    }

    /// The account of the call's credential, or the dependency's if new credentials fare alike.
    #[inline]
    fn account(&self, call: &Call<'_>, head: &Parts) -> Cow<'_, Arc<Account>> {
        let part = self
            .quota_by
            .as_ref()
            .map_or(0, |key_of| key_of.fingerprint(head));
        let key = fingerprint((call.dependency.id(), credential(head), part));
        let own = self
            .accounts
            .by_key
            .get_or_insert(key, call.now, || Account::new(call.now));
        if own.has_been_accepted() {
            return own;
        }
        let is_shared = |all: &Cow<'_, Arc<Account>>| {
            all.new_credentials_refused.load(Ordering::Relaxed) >= NEW_CREDENTIALS
        };
        self.accounts
            .by_key
            .get(call.dependency.id())
            .filter(is_shared)
            .unwrap_or(own)
    }

    /// Keeps count of the new credentials that are refused, as when each call has a new token.
    fn count_new_credential(&self, call: &Call<'_>, account: &Arc<Account>, throttled: bool) {
        let (accounts, key) = (&self.accounts.by_key, call.dependency.id());
        let all = match throttled {
            true => Some(accounts.get_or_insert(key, call.now, || Account::new(call.now))),
            false => accounts.get(key),
        };
        let Some(all) = all else { return };
        let count = &all.new_credentials_refused;
        let is_shared = Arc::ptr_eq(&all, account);
        if throttled && !is_shared && account.is_unused() && call.tally.attempts == 1 {
            count.fetch_add(1, Ordering::Relaxed);
        } else if !throttled && account.is_unused() != is_shared && !all.has_lanes() {
            count.store(0, Ordering::Relaxed);
        }
    }

    #[inline(never)]
    fn learn<R>(
        &self,
        call: &Call<'_>,
        account: &Arc<Account>,
        ticket: Ticket,
        outcome: &mut Outcome<R>,
    ) {
        let Ok(response) = &mut outcome.result else {
            return;
        };
        let unavailable =
            response.status() == StatusCode::SERVICE_UNAVAILABLE && outcome.verdict.retry;
        let reply = match outcome.verdict.health {
            Health::Throttled => Reply::Throttled,
            // A call that can go elsewhere should, if this may be an outage.
            Health::Failure if unavailable && !call.context.has_alternative => Reply::Unavailable,
            _ => Reply::Accepted,
        };
        let delay = outcome.verdict.delay.filter(|_| reply != Reply::Accepted);
        let quotas = self.formats.read(response.headers(), Timestamp::now());
        let feedback = Feedback {
            reply,
            delay,
            quotas: &quotas,
            resource: github::resource(response.headers()),
        };
        let ruling = account.settle(call, ticket, &feedback);
        let throttled = ruling.throttled || reply == Reply::Throttled;
        self.count_new_credential(call, account, throttled);
        if account.has_lanes() && !self.accounts.any_paced.load(Ordering::Relaxed) {
            self.accounts.any_paced.store(true, Ordering::Relaxed);
        }
        if !throttled {
            return;
        }
        call.emit(EventKind::Throttled { delay });
        outcome.verdict.health = Health::Throttled;
        if let Some(delay) = delay {
            // GitHub's secondary limits, which no spent quota explains, are for every request.
            let spent = quotas.iter().any(|quota| quota.remaining == 0);
            let secondary = !spent && github::is_github(response.headers());
            if secondary {
                account.pause(
                    None,
                    Pause {
                        delay,
                        certain: true,
                    },
                );
            }
            if secondary
                || ruling.holds_every_route
                || (spent && github::is_github(response.headers()))
            {
                self.tell_fleet(call, account, delay, secondary);
            }
        }
        let accepting = ruling.accepting;
        response.extensions_mut().insert(Paced { accepting });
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
        if !self.applies_to(call) {
            return next.send(call, request).await;
        }
        let account = self.account(call, request.head());
        if self.fleet.is_some()
            && let Some(news) = self.listen_to_fleet(call, request.head(), &account)
        {
            news.await;
            (call.now, call.queued) = (Instant::now(), true);
        }
        let lane = account.lane(call);
        let waited = call.queued || call.now != call.paced_at;
        if let Some(lane) = lane.as_ref().filter(|_| waited)
            && !lane
                .line
                .update(|pacer| pacer.confirm(call.paced_at, call.now))
        {
            return Outcome::refused(Error::new(HELD_BACK));
        }
        let ticket = account.ticket(lane, call.tally.attempts.max(call.context.is_retry.into()));
        let mut outcome = next.send(call, request).await;
        if let Ok(response) = &outcome.result
            && (!outcome.verdict.is_success()
                || account.has_lanes()
                || !account.has_been_accepted()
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
