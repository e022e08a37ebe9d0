//! One key's rate limit in a fleet: tokens prefetched from the shared store, and local buckets for
//! when the store is down.

mod prefetch;

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::time::Instant;

use self::prefetch::Prefetched;
use crate::call::Call;
use crate::clock;
use crate::fleet::{Change, Fleet, Link, Name, RETRY, Reporter, TokenGrant, TokenRequest};
use crate::rate_limit::bucket::{Buckets, Charge};
use crate::rate_limit::rate::Rate;
use crate::rate_limit::tokens::Tokens;
use crate::state::{Limiter, WaitQueue};

pub(super) struct Member {
    refiller: Arc<Refiller>,
    name: Name,
    /// Tokens that are due later than this are not ordered, since nobody would wait for them.
    max_wait: Duration,
    batches: Vec<Prefetched>,
    /// Replaces `batches` while the store is down, and applies as well during the
    /// [handover](Self::handover_left).
    local_share: Buckets,
    link: Link,
}

/// What the task that fetches tokens from the store needs.
struct Refiller {
    fleet: Fleet,
    queue: Weak<WaitQueue<Tokens>>,
    reporter: Reporter,
}

impl Member {
    /// A member with no rates yet.
    pub(super) fn new(
        fleet: &Fleet,
        name: Name,
        queue: &Arc<WaitQueue<Tokens>>,
        call: &Call,
        max_wait: Duration,
    ) -> Self {
        let refiller = Refiller {
            fleet: fleet.clone(),
            queue: Arc::downgrade(queue),
            reporter: Reporter::of(call),
        };
        Self {
            refiller: Arc::new(refiller),
            name,
            max_wait,
            batches: Vec::new(),
            local_share: Buckets::new(&[], call.now),
            link: Link::default(),
        }
    }

    pub(super) fn set_rates(&mut self, rates: &[Rate], now: Instant) {
        let mut old = std::mem::take(&mut self.batches);
        // The amount is left out of the name, so that processes agree while it is being changed.
        let kind = |rate: &Rate| {
            (
                rate.unit.as_deref().map(str::to_ascii_lowercase),
                rate.period,
            )
        };
        for (index, rate) in rates.iter().enumerate() {
            let same_kind = rates[..index]
                .iter()
                .filter(|other| kind(other) == kind(rate));
            let bucket = Name::of((self.name, kind(rate), same_kind.count()));
            let mut batch = match old.iter().position(|batch| batch.bucket == bucket) {
                Some(index) => old.swap_remove(index),
                None => Prefetched::new(bucket, rate.clone(), now),
            };
            batch.rate = rate.clone();
            self.batches.push(batch);
        }

        let share = self.refiller.fleet.local_share;
        let shares: Vec<_> = rates.iter().map(|rate| share_of(rate, share)).collect();
        self.local_share.set_rates(&shares, now);
    }

    pub(super) fn adjust(&mut self, unit: &str, extra: f64, now: Instant) {
        if self.is_down(now) {
            return self.local_share.adjust(unit, extra, now);
        }
        if !self.handover_left(now).is_zero() {
            self.local_share.adjust(unit, extra, now);
        }
        for batch in &mut self.batches {
            batch.adjust(unit, extra);
        }
        self.report_corrections(now);
    }

    pub(super) fn is_at_rest(&self, now: Instant) -> bool {
        !self.link.is_asking(now) && self.batches.iter().all(|batch| batch.held(now) == 0.0)
    }

    fn is_down(&self, now: Instant) -> bool {
        self.link.is_down(now, &self.refiller.fleet)
    }

    /// What is left of the handover, the time just after the store comes back. Processes that have
    /// not noticed yet still spend their local shares, which the store does not count, so this one
    /// keeps to its share too.
    fn handover_left(&self, now: Instant) -> Duration {
        self.link.handover_left(now, &self.refiller.fleet)
    }

    /// The part of a wait that is due to the handover.
    fn handover_wait(&self, now: Instant, charge: &Charge) -> Duration {
        match self.handover_left(now) {
            Duration::ZERO => Duration::ZERO,
            left => left.min(self.local_share.forecast(now, charge, 0)),
        }
    }

    fn report_corrections(&mut self, now: Instant) {
        if self.batches.iter().any(Prefetched::has_corrections) {
            self.ask(now, |batch| batch.has_corrections().then(|| batch.report()));
        }
    }

    /// Requests tokens in a spawned task, so that cancelling one caller does not lose the tokens
    /// that others wait for.
    fn ask(&mut self, now: Instant, order: impl FnMut(&mut Prefetched) -> Option<TokenRequest>) {
        if let Ok(runtime) = Handle::try_current()
            && self.link.start(now, &self.refiller.fleet)
        {
            let orders = self.batches.iter_mut().filter_map(order).collect();
            runtime.spawn(Arc::clone(&self.refiller).fetch(orders));
        }
    }

    fn receive(&mut self, orders: &[TokenRequest], grants: &[Option<TokenGrant>]) -> Change {
        let now = Instant::now();
        for (order, grant) in orders.iter().zip(grants) {
            let batch = self
                .batches
                .iter_mut()
                .find(|batch| batch.bucket == order.bucket);
            if let (Some(batch), Some(grant)) = (batch, grant) {
                batch.receive(now, order, *grant);
            }
        }
        let change = self.link.finish(now, grants.iter().all(Option::is_some));
        self.report_corrections(now);
        change
    }
}

/// Scales `rate` by `share`. It lengthens the period and keeps the amount, so that any cost which
/// `rate` admits is still admitted.
fn share_of(rate: &Rate, share: f64) -> Rate {
    let amount = rate.amount.max(rate.burst);
    Rate {
        amount,
        period: clock::seconds(amount as f64 / (rate.per_second_f64() * share)),
        burst: ((rate.burst as f64 * share) as u64).max(1),
        unit: rate.unit.clone(),
    }
}

impl Refiller {
    async fn fetch(self: Arc<Self>, orders: Vec<TokenRequest>) {
        let fleet = &self.fleet;
        let replies = orders
            .iter()
            .map(|order| fleet.in_time(fleet.store.order(order)));
        let grants = join_all(replies).await;
        let receive = |tokens: &mut Tokens| Some(tokens.member.as_mut()?.receive(&orders, &grants));
        if let Some(change) = self.queue.upgrade().and_then(|queue| queue.update(receive)) {
            self.reporter.report(fleet, change);
        }
    }
}

impl Limiter for Member {
    type Cost = Charge;

    fn take(&mut self, now: Instant, charge: &Charge) -> Result<(), Duration> {
        if self.is_down(now) {
            self.ask(now, |batch| Some(batch.report()));
            return (self.local_share.take(now, charge)).map_err(|wait| wait.min(RETRY));
        }
        let wait = self.forecast(now, charge, 0);
        if !self.batches.iter().all(|batch| batch.covers(now, charge)) {
            if wait > self.max_wait {
                return Err(wait - self.max_wait);
            }
            let max_wait = self.max_wait;
            self.ask(now, |batch| {
                (!batch.covers(now, charge)).then(|| batch.order(now, charge, max_wait))
            });
            // The grant wakes the caller long before this.
            return Err(self.time_to_decide());
        }
        if !wait.is_zero() {
            return Err(wait);
        }
        let handover = self.handover_left(now);
        if !handover.is_zero() {
            (self.local_share.take(now, charge)).map_err(|wait| wait.min(handover))?;
        }
        for batch in &mut self.batches {
            batch.spend(now, charge);
        }
        Ok(())
    }

    fn forecast(&self, now: Instant, charge: &Charge, ahead: usize) -> Duration {
        if self.is_down(now) {
            return self.local_share.forecast(now, charge, ahead);
        }
        let waits = self.batches.iter().map(|batch| batch.wait(now, charge));
        clock::seconds(waits.fold(0.0, f64::max)).max(self.handover_wait(now, charge))
    }

    fn time_to_decide(&self) -> Duration {
        self.refiller.fleet.reply_limit()
    }

    fn joined(&mut self, now: Instant, charge: &Charge) {
        self.local_share.joined(now, charge);
        for batch in &mut self.batches {
            batch.joined(now, charge);
        }
    }

    fn left(&mut self, charge: &Charge) {
        self.local_share.left(charge);
        for batch in &mut self.batches {
            batch.left(charge);
        }
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").finish_non_exhaustive()
    }
}
