//! The rates that the user set.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use tokio::time::Instant;

use super::bucket::Charge;
use super::cost::Cost;
use super::fleet::{Fleet, Member, Name};
use super::key_by::KeyBy;
use super::rate::Rate;
use super::supply::Supply;
use crate::error::{Error, Fault};
use crate::call::{self, Call, FinalCheck, WaitKind, wait_in};
use crate::service::{Admission, Gate, is_held};
use crate::state::{Keyed, Line, Patience, Refusal, Summarize, Summarized};

pub(super) type RequestFn = Arc<dyn Fn(&Parts) -> u64 + Send + Sync>;

/// Which calls share an allowance.
#[derive(Clone)]
pub(super) enum Sharing {
    PerDependency,
    All,
    By(Arc<dyn KeyBy>),
}

#[derive(Clone)]
pub(crate) struct Ceiling {
    allowance: Arc<Allowance>,
    pub(super) sharing: Sharing,
    pub(super) cost_by: Option<RequestFn>,
    pub(super) fleet: Option<Arc<Fleet>>,
    pub(crate) patience: Patience,
}

struct Allowance {
    rates: Summarized<Vec<Rate>>,
    lines: Keyed<Line<Supply>>,
}

impl Allowance {
    fn new(rates: Vec<Rate>) -> Arc<Self> {
        Arc::new(Self {
            rates: Summarized::new(rates),
            lines: Keyed::default(),
        })
    }
}

impl Summarize for Vec<Rate> {
    fn summary(&self) -> u64 {
        self.len() as u64
    }
}

impl Ceiling {
    pub(super) fn new(patience: Patience) -> Self {
        Self {
            allowance: Allowance::new(Vec::new()),
            sharing: Sharing::PerDependency,
            cost_by: None,
            fleet: None,
            patience,
        }
    }

    pub(super) fn shares_allowance_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.allowance, &other.allowance)
    }

    pub(super) fn rates(&self) -> Vec<Rate> {
        self.allowance.rates.update(|rates| rates.clone())
    }

    /// Starts an allowance that earlier clones have no part in.
    pub(super) fn start_afresh(&mut self, rates: Vec<Rate>) {
        self.allowance = Allowance::new(rates);
    }

    /// Changes the rates for every clone, callers already waiting included.
    pub(super) fn set_rates(&self, new: Vec<Rate>) {
        self.allowance.rates.update(|rates| *rates = new);
        for line in self.allowance.lines.entries() {
            self.allowance
                .rates
                .update(|rates| line.update(|supply| supply.set_rates(rates, Instant::now())));
        }
    }

    #[inline]
    fn key(&self, call: &Call, head: &Parts) -> u64 {
        match &self.sharing {
            // Keying hostless requests by their service would multiply the rate with each `layer()`.
            Sharing::PerDependency if !call.dependency.is_anonymous() => call.dependency.id(),
            Sharing::PerDependency | Sharing::All => 0,
            Sharing::By(key_of) => key_of.fingerprint(head),
        }
    }

    /// Gives a key its part in the fleet, on its first call.
    #[inline(never)]
    fn enlist(&self, fleet: &Fleet, line: &Arc<Line<Supply>>, call: &Call, head: &Parts) {
        if line.read(|supply| supply.member.is_some()) {
            return;
        }
        let name = match &self.sharing {
            Sharing::PerDependency => Name::of_dependency(&call.dependency),
            Sharing::All => Name::of(()),
            Sharing::By(key_of) => key_of.name(head),
        };
        let max_wait = match self.patience.max_queue {
            0 => Duration::ZERO,
            _ => self.patience.max_wait,
        };
        let mut member = Box::new(Member::new(fleet, name, line, call, max_wait));
        self.allowance.rates.update(|rates| {
            member.set_rates(rates, call.now);
            line.update(|supply| {
                supply.member.get_or_insert(member);
            });
        });
    }

    #[inline]
    fn line(&self, call: &Call, head: &Parts) -> Cow<'_, Arc<Line<Supply>>> {
        let now = call.now;
        let make = || Line::new(self.allowance.rates.update(|rates| Supply::new(rates, now)));
        let line = self
            .allowance
            .lines
            .get_or_insert(self.key(call, head), now, make);
        if let Some(fleet) = &self.fleet {
            self.enlist(fleet, &line, call, head);
        }
        line
    }
}

/// What an attempt has to pay, and where.
#[derive(Clone)]
pub(crate) struct Claim {
    line: Arc<Line<Supply>>,
    charge: Charge,
    cost: Option<Cost>,
}

impl Gate for Ceiling {
    /// Only an attempt that a gate above may yet hold back has one, since it must then pay again.
    type Permit = Box<Claim>;
    type Claim = Box<Claim>;

    #[inline]
    fn try_admit(&self, call: &mut Call, head: &Parts) -> Result<Option<Box<Claim>>, Box<Claim>> {
        if self.allowance.rates.summary() == 0 {
            return Ok(None);
        }
        let (line, cost) = (self.line(call, head), head.extensions.get::<Cost>());
        let charge = match cost {
            Some(cost) => &cost.charge,
            None => &Charge {
                requests: self.cost_by.as_ref().map_or(1, |cost_of| cost_of(head)),
                units: Vec::new(),
            },
        };
        let claim = || {
            Box::new(Claim {
                line: Arc::clone(&line),
                charge: charge.clone(),
                cost: cost.cloned(),
            })
        };
        if !line.try_pass(charge, call.now) {
            return Err(claim());
        }
        if let Some(cost) = cost {
            cost.record_payment(&line);
        }
        Ok((call.queued && call.final_check != FinalCheck::None).then(claim))
    }

    fn admit(&self, claim: &mut Box<Claim>) -> Admission<Box<Claim>> {
        let (claim, patience) = (claim.clone(), self.patience);
        Box::pin(async move {
            (wait_in(&claim.line, &claim.charge, patience, WaitKind::Rate).await)
                .map_err(|refusal| call::with(|call| refuse(call, refusal)))?;
            if let Some(cost) = &claim.cost {
                cost.record_payment(&claim.line);
            }
            Ok(Some(claim))
        })
    }

    fn recheck(&self, _: &mut Call, permit: &mut Box<Claim>) -> Option<Box<Claim>> {
        is_held().then(|| permit.clone())
    }
}

fn refuse(call: &mut Call, refusal: Refusal) -> Error {
    let (why, retry_after) = match refusal {
        Refusal {
            wait: Duration::MAX,
            ..
        } => (
            "the request costs more than the rate limit allows in a whole period",
            None,
        ),
        Refusal {
            queue_full: true,
            wait,
        } => ("the rate limiter's queue is full", Some(wait)),
        Refusal { wait, .. } => ("the rate limit has no room in the time allowed", Some(wait)),
    };
    call.refuse(Fault::RateLimited(why), retry_after)
}

impl fmt::Debug for Ceiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ceiling")
            .field("rates", &self.rates())
            .field("fleet", &self.fleet)
            .field("patience", &self.patience)
            .finish_non_exhaustive()
    }
}
