use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::bucket::Charge;
use super::tokens::Tokens;
use crate::state::WaitQueue;

/// What a request takes from the rate limits. Put it in the request's extensions.
///
/// Each attempt pays. Keep a clone to [`correct`](Self::correct) an estimate afterwards.
#[derive(Clone, Debug)]
#[must_use]
pub struct Cost {
    pub(super) charge: Charge,
    paid: Arc<Mutex<Vec<Payment>>>,
}

/// The latest attempt's charge at one limiter.
#[derive(Debug)]
struct Payment {
    queue: Arc<WaitQueue<Tokens>>,
    charge: Charge,
    /// The units that have not been corrected.
    estimated: Charge,
}

/// Charges in full the estimates that were never corrected.
impl Drop for Payment {
    fn drop(&mut self) {
        for (unit, amount) in &self.estimated.units {
            let amount = *amount as f64;
            (self.queue).update(|tokens| tokens.settle(unit, amount, amount, Instant::now()));
        }
    }
}

impl Cost {
    /// Counts as this many requests.
    pub fn new(requests: u64) -> Self {
        Self {
            charge: Charge::requests(requests),
            paid: Arc::default(),
        }
    }

    /// Counts as one request and `amount` of `unit`; see [`Rate::of`](crate::Rate::of).
    pub fn of(unit: &str, amount: u64) -> Self {
        Self::new(1).and(unit, amount)
    }

    /// Also takes `amount` of `unit`.
    pub fn and(mut self, unit: &str, amount: u64) -> Self {
        set(&mut self.charge, unit.trim(), amount);
        self
    }

    /// Replaces what the last attempt paid in `unit` with what it really used. The difference is
    /// given back to the limit, or taken from it up to one period's worth. Where estimates prove
    /// high, later calls pay only the usual share of theirs until they are corrected or dropped.
    pub fn correct(&self, unit: &str, actual: u64) {
        let unit = unit.trim();
        for Payment {
            queue,
            charge,
            estimated,
        } in self.paid.lock().iter_mut()
        {
            let (paid, now) = (charge.in_unit(Some(unit)) as f64, Instant::now());
            let units = &mut estimated.units;
            let is_first = units
                .extract_if(.., |(name, _)| name.eq_ignore_ascii_case(unit))
                .count()
                > 0;
            queue.update(|tokens| match is_first {
                true => tokens.settle(unit, paid, actual as f64, now),
                false => tokens.adjust(unit, actual as f64 - paid, now),
            });
            set(charge, unit, actual);
        }
    }

    pub(super) fn record_payment(&self, queue: &Arc<WaitQueue<Tokens>>) {
        let mut paid = self.paid.lock();
        paid.retain(|payment| !Arc::ptr_eq(&payment.queue, queue));
        paid.push(Payment {
            queue: queue.clone(),
            charge: self.charge.clone(),
            estimated: self.charge.clone(),
        });
    }
}

fn set(charge: &mut Charge, unit: &str, amount: u64) {
    charge
        .units
        .retain(|(name, _)| !name.eq_ignore_ascii_case(unit));
    charge.units.push((unit.into(), amount));
}
