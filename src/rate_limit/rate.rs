use std::sync::Arc;
use std::time::Duration;

use crate::check::{self, setting};

/// One limit: so much per period.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Rate {
    pub(super) amount: u64,
    pub(super) period: Duration,
    pub(super) burst: u64,
    /// `None` counts requests.
    pub(super) unit: Option<Arc<str>>,
}

impl Rate {
    /// `amount` requests per `period`, evenly spaced.
    ///
    /// # Panics
    ///
    /// If `amount` or `period` is zero.
    #[track_caller]
    pub fn new(amount: u64, period: Duration) -> Self {
        Self {
            amount: setting("rate", check::positive(amount)),
            period: setting("period", check::time_limit(period)),
            burst: 1,
            unit: None,
        }
    }

    /// Like [`new`](Self::new), with a period of a second.
    #[track_caller]
    pub fn per_second(amount: u64) -> Self {
        Self::new(amount, Duration::from_secs(1))
    }

    /// Like [`new`](Self::new), with a period of a minute.
    #[track_caller]
    pub fn per_minute(amount: u64) -> Self {
        Self::new(amount, Duration::from_secs(60))
    }

    /// Lets up to `burst` go at once after a quiet spell; the default is 1.
    ///
    /// A period can then hold `amount + burst - 1`, so leave that much room below a strict quota.
    ///
    /// # Panics
    ///
    /// If `burst` is zero.
    #[track_caller]
    pub fn burst(mut self, burst: u64) -> Self {
        self.burst = setting("burst", check::positive(burst));
        self
    }

    /// Counts this unit of each request's [`Cost`](crate::Cost) in place of requests. A request
    /// that states none of it is free.
    ///
    /// # Panics
    ///
    /// If `unit` is empty.
    #[track_caller]
    pub fn of(mut self, unit: &str) -> Self {
        self.unit = Some(setting("unit", check::name(unit)).into());
        self
    }

    pub(super) fn per_second_f64(&self) -> f64 {
        self.amount as f64 / self.period.as_secs_f64().max(1e-9)
    }
}
