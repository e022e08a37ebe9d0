//! The rates that the user set.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use tokio::time::Instant;

use super::bucket::Charge;
use super::cost::Cost;
#[cfg(feature = "redis")]
use super::fleet::Member;
use super::rate::Rate;
use super::tokens::Tokens;
use crate::call::{self, Call, CallResult, FinalCheck, WaitKind, time_answer, wait_in};
use crate::error::{Error, Fault};
#[cfg(feature = "redis")]
use crate::fleet::{Fleet, Name};
use crate::key_by::KeyBy;
use crate::service::{Admission, Gate, is_held};
use crate::state::{Keyed, QueueLimits, Refusal, Summarize, Summarized, WaitQueue};

pub(super) type RequestFn = Arc<dyn Fn(&Parts) -> u64 + Send + Sync>;

/// Which calls share an allowance.
#[derive(Clone)]
pub(super) enum Sharing {
    PerDependency,
    All,
    By(Arc<dyn KeyBy>),
}

#[derive(Clone)]
pub(crate) struct RateGate {
    allowance: Arc<Allowance>,
    pub(super) sharing: Sharing,
    pub(super) cost_by: Option<RequestFn>,
    #[cfg(feature = "redis")]
    pub(super) fleet: Option<Arc<Fleet>>,
    /// Keeps a route's buckets apart from those of its host in the same fleet.
    #[cfg(feature = "redis")]
    route: Option<String>,
    pub(crate) limits: QueueLimits,
}

struct Allowance {
    rates: Summarized<Vec<Rate>>,
    queues: Keyed<WaitQueue<Tokens>>,
}

impl Allowance {
    fn new(rates: Vec<Rate>) -> Arc<Self> {
        Arc::new(Self {
            rates: Summarized::new(rates),
            queues: Keyed::default(),
        })
    }
}

impl Summarize for Vec<Rate> {
    fn summary(&self) -> u64 {
        self.len() as u64
    }
}

impl RateGate {
    pub(super) fn new(limits: QueueLimits) -> Self {
        Self {
            allowance: Allowance::new(Vec::new()),
            sharing: Sharing::PerDependency,
            cost_by: None,
            #[cfg(feature = "redis")]
            fleet: None,
            #[cfg(feature = "redis")]
            route: None,
            limits,
        }
    }

    /// Joins the fleet of the host of `route`, unless it is in another.
    #[cfg(feature = "redis")]
    pub(crate) fn join_fleet_of(&mut self, host: &Self, route: String) {
        if let Some(hosts) = &host.fleet {
            let own = self.fleet.get_or_insert_with(|| hosts.clone());
            self.route = Arc::ptr_eq(&own.store, &hosts.store).then_some(route);
        }
    }

    pub(crate) fn shares_allowance_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.allowance, &other.allowance)
    }

    pub(super) fn rates(&self) -> Vec<Rate> {
        self.allowance.rates.update(|rates| rates.clone())
    }

    /// Makes new buckets, which earlier clones do not share.
    pub(super) fn start_afresh(&mut self, rates: Vec<Rate>) {
        self.allowance = Allowance::new(rates);
    }

    /// Changes the rates for every clone, callers already waiting included.
    pub(super) fn set_rates(&self, new: Vec<Rate>) {
        self.allowance.rates.update(|rates| *rates = new);
        for queue in self.allowance.queues.entries() {
            self.allowance
                .rates
                .update(|rates| queue.update(|tokens| tokens.set_rates(rates, Instant::now())));
        }
    }

    #[inline]
    fn key(&self, call: &Call, head: &Parts) -> u64 {
        call.context.queue_key(match &self.sharing {
            // Keying hostless requests by their service would multiply the rate with each `layer()`.
            Sharing::PerDependency if !call.dependency.is_anonymous() => call.dependency.id(),
            Sharing::PerDependency | Sharing::All => 0,
            Sharing::By(key_of) => key_of.fingerprint(head),
        })
    }

    /// Connects a key's buckets to the fleet, on its first call.
    #[inline(never)]
    #[cfg(feature = "redis")]
    fn join_fleet(&self, fleet: &Fleet, queue: &Arc<WaitQueue<Tokens>>, call: &Call, head: &Parts) {
        if queue.read(|tokens| tokens.member.is_some()) {
            return;
        }
        let name = match &self.sharing {
            Sharing::PerDependency => Name::of_dependency(&call.dependency),
            Sharing::All => Name::of(()),
            Sharing::By(key_of) => key_of.name(head),
        };
        let name = (self.route.clone()).map_or(name, |route| Name::of((name, route)));
        let max_wait = match self.limits.max_queue {
            0 => Duration::ZERO,
            _ => self.limits.max_wait,
        };
        let mut member = Box::new(Member::new(fleet, name, queue, call, max_wait));
        self.allowance.rates.update(|rates| {
            member.set_rates(rates, call.now);
            queue.update(|tokens| {
                tokens.member.get_or_insert(member);
            });
        });
    }

    #[inline]
    fn queue(&self, call: &Call, head: &Parts) -> Cow<'_, Arc<WaitQueue<Tokens>>> {
        let now = call.now;
        let make = || WaitQueue::new(self.allowance.rates.update(|rates| Tokens::new(rates, now)));
        let queue = self
            .allowance
            .queues
            .get_or_insert(self.key(call, head), now, make);
        #[cfg(feature = "redis")]
        if let Some(fleet) = &self.fleet {
            self.join_fleet(fleet, &queue, call, head);
        }
        queue
    }
}

/// What an attempt has to pay, and where.
#[derive(Clone)]
pub(crate) struct Claim {
    queue: Arc<WaitQueue<Tokens>>,
    charge: Charge,
    cost: Option<Cost>,
}

impl Gate for RateGate {
    /// A copy of the claim, so that the attempt can pay again if a gate above [holds](is_held) it.
    /// An attempt that has not queued needs none.
    type Permit = Box<Claim>;
    type Claim = Box<Claim>;

    #[inline]
    fn try_admit(&self, call: &mut Call, head: &Parts) -> Result<Option<Box<Claim>>, Box<Claim>> {
        if self.allowance.rates.summary() == 0 {
            return Ok(None);
        }
        let (queue, cost) = (self.queue(call, head), head.extensions.get::<Cost>());
        let charge = match cost {
            Some(cost) => &cost.charge,
            None => &Charge::requests(self.cost_by.as_ref().map_or(1, |cost_of| cost_of(head))),
        };
        let claim = || {
            Box::new(Claim {
                queue: Arc::clone(&queue),
                charge: Charge {
                    priority: call.priority,
                    ..charge.clone()
                },
                cost: cost.cloned(),
            })
        };
        if !queue.try_pass(charge, call.now) {
            return Err(claim());
        }
        if let Some(cost) = cost {
            cost.record_payment(&queue);
        }
        Ok((call.queued && call.final_check != FinalCheck::None).then(claim))
    }

    fn admit(&self, claim: &mut Box<Claim>) -> Admission<Box<Claim>> {
        let (claim, limits) = (claim.clone(), self.limits);
        Box::pin(async move {
            (wait_in(&claim.queue, &claim.charge, limits, WaitKind::Rate).await)
                .map_err(|refusal| call::with(|call| refuse(call, refusal)))?;
            if let Some(cost) = &claim.cost {
                cost.record_payment(&claim.queue);
            }
            Ok(Some(claim))
        })
    }

    fn recheck(&self, _: &mut Call, permit: &mut Box<Claim>) -> Option<Box<Claim>> {
        is_held().then(|| permit.clone())
    }

    #[inline]
    fn settle<R>(&self, call: &mut Call, permit: Box<Claim>, result: &mut CallResult<R>) {
        time_answer(&permit.queue, call, result);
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

impl fmt::Debug for RateGate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateGate")
            .field("rates", &self.rates())
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
