use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::bucket::Charge;
use super::supply::Supply;
use crate::state::Line;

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
    line: Arc<Line<Supply>>,
    charge: Charge,
}

impl Cost {
    /// Counts as this many requests.
    pub fn new(requests: u64) -> Self {
        Self {
            charge: Charge {
                requests,
                units: Vec::new(),
            },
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
    /// given back to the limit, or taken from it up to one period's worth.
    pub fn correct(&self, unit: &str, actual: u64) {
        let unit = unit.trim();
        for Payment { line, charge } in self.paid.lock().iter_mut() {
            let extra = actual as f64 - charge.in_unit(Some(unit)) as f64;
            line.update(|supply| supply.adjust(unit, extra, Instant::now()));
            set(charge, unit, actual);
        }
    }

    pub(super) fn record_payment(&self, line: &Arc<Line<Supply>>) {
        let mut paid = self.paid.lock();
        paid.retain(|payment| !Arc::ptr_eq(&payment.line, line));
        paid.push(Payment {
            line: line.clone(),
            charge: self.charge.clone(),
        });
    }
}

fn set(charge: &mut Charge, unit: &str, amount: u64) {
    charge
        .units
        .retain(|(name, _)| !name.eq_ignore_ascii_case(unit));
    charge.units.push((unit.into(), amount));
}
