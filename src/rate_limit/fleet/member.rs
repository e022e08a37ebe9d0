//! One key's part in a fleet: its stocks, the task that fills them, and its share in an outage.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::time::Instant;

use super::link::{Link, RETRY, Reporter};
use super::stock::Stock;
use super::{Delivery, Fleet, Name, Order};
use crate::clock;
use crate::call::Call;
use crate::rate_limit::bucket::{Buckets, Charge};
use crate::rate_limit::rate::Rate;
use crate::rate_limit::supply::Supply;
use crate::state::{Line, Meter};
use crate::telemetry::EventKind;

pub(in crate::rate_limit) struct Member {
    courier: Arc<Courier>,
    name: Name,
    /// Tokens that are due later than this are not ordered, since nobody would wait for them.
    max_wait: Duration,
    stocks: Vec<Stock>,
    /// Stands in for the stocks while the ledger is down.
    local_share: Buckets,
    link: Link,
}

/// What the task that carries an order needs.
struct Courier {
    fleet: Fleet,
    line: Weak<Line<Supply>>,
    reporter: Reporter,
}

impl Member {
    /// A member with no rates yet.
    pub(in crate::rate_limit) fn new(
        fleet: &Fleet,
        name: Name,
        line: &Arc<Line<Supply>>,
        call: &Call,
        max_wait: Duration,
    ) -> Self {
        let courier = Courier {
            fleet: fleet.clone(),
            line: Arc::downgrade(line),
            reporter: Reporter::of(call),
        };
        Self {
            courier: Arc::new(courier),
            name,
            max_wait,
            stocks: Vec::new(),
            local_share: Buckets::new(&[], call.now),
            link: Link::default(),
        }
    }

    pub(in crate::rate_limit) fn set_rates(&mut self, rates: &[Rate], now: Instant) {
        let mut old = std::mem::take(&mut self.stocks);
        // The amount is left out of the name, so that processes agree while it is being changed.
        let kind = |rate: &Rate| {
            (
                rate.unit.as_deref().map(str::to_ascii_lowercase),
                rate.period,
            )
        };
        for (index, rate) in rates.iter().enumerate() {
            let twins = rates[..index]
                .iter()
                .filter(|other| kind(other) == kind(rate));
            let bucket = Name::of((self.name, kind(rate), twins.count()));
            let mut stock = match old.iter().position(|stock| stock.bucket == bucket) {
                Some(index) => old.swap_remove(index),
                None => Stock::new(bucket, rate.clone(), now),
            };
            stock.rate = rate.clone();
            self.stocks.push(stock);
        }

        let share = self.courier.fleet.local_share;
        let shares: Vec<_> = rates.iter().map(|rate| share_of(rate, share)).collect();
        self.local_share.set_rates(&shares, now);
    }

    pub(in crate::rate_limit) fn adjust(&mut self, unit: &str, extra: f64, now: Instant) {
        if self.is_down(now) {
            return self.local_share.adjust(unit, extra, now);
        }
        for stock in &mut self.stocks {
            stock.adjust(unit, extra);
        }
        self.report_corrections(now);
    }

    pub(in crate::rate_limit) fn is_at_rest(&self, now: Instant) -> bool {
        !self.link.is_asking(now) && self.stocks.iter().all(|stock| stock.held(now) == 0.0)
    }

    fn is_down(&self, now: Instant) -> bool {
        self.link.is_down(now, &self.courier.fleet)
    }

    fn report_corrections(&mut self, now: Instant) {
        if self.stocks.iter().any(Stock::has_corrections) {
            self.ask(now, |stock| stock.has_corrections().then(|| stock.report()));
        }
    }

    /// Sends orders in a task, so that a caller who gives up does not lose the others their tokens.
    fn ask(&mut self, now: Instant, order: impl FnMut(&mut Stock) -> Option<Order>) {
        if let Ok(runtime) = Handle::try_current()
            && self.link.start(now, &self.courier.fleet)
        {
            let orders = self.stocks.iter_mut().filter_map(order).collect();
            runtime.spawn(Arc::clone(&self.courier).carry(orders));
        }
    }

    fn receive(&mut self, orders: &[Order], deliveries: &[Option<Delivery>]) -> Option<EventKind> {
        let now = Instant::now();
        for (order, delivery) in orders.iter().zip(deliveries) {
            let stock = self
                .stocks
                .iter_mut()
                .find(|stock| stock.bucket == order.bucket);
            if let (Some(stock), Some(delivery)) = (stock, delivery) {
                stock.receive(now, order, *delivery);
            }
        }
        let event = self
            .link
            .finish(now, deliveries.iter().all(Option::is_some));
        self.report_corrections(now);
        event
    }
}

/// Keeps the largest cost that `rate` admits, so that an outage makes no request impossible.
fn share_of(rate: &Rate, share: f64) -> Rate {
    let amount = rate.amount.max(rate.burst);
    Rate {
        amount,
        period: clock::seconds(amount as f64 / (rate.per_second_f64() * share)),
        burst: ((rate.burst as f64 * share) as u64).max(1),
        unit: rate.unit.clone(),
    }
}

impl Courier {
    async fn carry(self: Arc<Self>, orders: Vec<Order>) {
        let fleet = &self.fleet;
        let replies = orders
            .iter()
            .map(|order| fleet.in_time(fleet.ledger.order(order)));
        let deliveries = join_all(replies).await;
        if let Some(line) = self.line.upgrade() {
            let event = line.update(|supply| supply.member.as_mut()?.receive(&orders, &deliveries));
            self.reporter.report(fleet, event);
        }
    }
}

impl Meter for Member {
    type Cost = Charge;

    fn take(&mut self, now: Instant, charge: &Charge) -> Result<(), Duration> {
        if self.is_down(now) {
            self.ask(now, |stock| Some(stock.report()));
            return (self.local_share.take(now, charge)).map_err(|wait| wait.min(RETRY));
        }
        let wait = self.forecast(now, charge, 0);
        if !self.stocks.iter().all(|stock| stock.covers(now, charge)) {
            if wait > self.max_wait {
                return Err(wait - self.max_wait);
            }
            let max_wait = self.max_wait;
            self.ask(now, |stock| {
                (!stock.covers(now, charge)).then(|| stock.order(now, charge, max_wait))
            });
            // The delivery wakes the caller long before this.
            return Err(self.time_to_decide());
        }
        if !wait.is_zero() {
            return Err(wait);
        }
        for stock in &mut self.stocks {
            stock.spend(now, charge);
        }
        Ok(())
    }

    fn forecast(&self, now: Instant, charge: &Charge, ahead: usize) -> Duration {
        if self.is_down(now) {
            return self.local_share.forecast(now, charge, ahead);
        }
        let waits = self.stocks.iter().map(|stock| stock.wait(now, charge));
        clock::seconds(waits.fold(0.0, f64::max))
    }

    fn time_to_decide(&self) -> Duration {
        self.courier.fleet.patience()
    }

    fn joined(&mut self, now: Instant, charge: &Charge) {
        self.local_share.joined(now, charge);
        for stock in &mut self.stocks {
            stock.joined(now, charge);
        }
    }

    fn left(&mut self, charge: &Charge) {
        self.local_share.left(charge);
        for stock in &mut self.stocks {
            stock.left(charge);
        }
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").finish_non_exhaustive()
    }
}
