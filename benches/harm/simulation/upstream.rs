//! The service that every client calls. A request's fate is settled when it arrives.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::RETRY_AFTER;
use parking_lot::Mutex;
use tokio::time::sleep;
use tower::{BoxError, Service};

use super::quota::Quota;
use super::record::Received;
use super::{World, duration};
use crate::message::{Request, Response};
use crate::scenario::{Call, Failure, Outages, Purpose, Refill, Trouble};

/// Carries a call's index to the upstream.
pub const CALL_HEADER: &str = "x-request-id";

#[derive(Clone)]
pub struct Upstream {
    world: Arc<World>,
    state: Arc<Mutex<State>>,
}

struct State {
    /// The requests so far of each call, by its index.
    attempts: Vec<u32>,
    /// By the id that each is for, or else the only one.
    quotas: HashMap<usize, Quota>,
}

impl Upstream {
    pub(super) fn new(world: &Arc<World>) -> Self {
        let state = State {
            attempts: vec![0; 2 * world.scenario.jobs],
            quotas: HashMap::new(),
        };
        Self {
            world: world.clone(),
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// How a request fails `age` seconds into the trouble, if it does, and any quota advertised.
    fn fate(&self, call: Call, age: f64) -> (Option<Failure>, Option<String>) {
        let scenario = &self.world.scenario;
        let mut state = self.state.lock();
        state.attempts[call.index()] += 1;
        let chance = scenario.chance(Purpose::Failure, call, state.attempts[call.index()]);
        if age >= scenario.lasts {
            return (None, None);
        }
        let refusal = |wait: f64| match scenario.failure {
            Failure::RetryAfter(_) => Failure::RetryAfter(wait.ceil() as u64),
            failure => failure,
        };
        let fails = match scenario.trouble {
            Trouble::Random { share } => chance < share,
            Trouble::Down => true,
            Trouble::Flapping { down, period } => age % period < down,
            Trouble::Routes { .. } | Trouble::Ids { .. } => scenario.is_singled_out(call),
            Trouble::User { .. } => scenario.is_singled_out(call) || chance < 0.1,
            Trouble::Poison { .. } => scenario.is_poison(call),
            Trouble::Quota {
                outages: Some(Outages { down, period }),
                ..
            } if age % period > period - down => true,
            Trouble::Quota {
                limit,
                window,
                refill,
                ..
            } => {
                let quota = state.quotas.entry(0).or_default();
                return (
                    quota.admit(age, limit, window, refill).err().map(refusal),
                    None,
                );
            }
            Trouble::IdQuota {
                ids,
                limit,
                window,
                advertised,
                ..
            } => {
                let id = scenario.target(call).unwrap_or(ids + call.index());
                let quota = state.quotas.entry(id).or_default();
                let wait = quota.admit(age, limit, window, Refill::FixedWindow).err();
                return (
                    wait.map(refusal),
                    advertised.then(|| quota.header(limit, window)),
                );
            }
            Trouble::Unenforced { limit, window } => {
                let quota = state.quotas.entry(0).or_default();
                _ = quota.admit(age, limit, window, Refill::FixedWindow);
                return (None, Some(quota.header(limit, window)));
            }
        };
        (fails.then_some(scenario.failure), None)
    }
}

impl Service<Request> for Upstream {
    type Response = Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let index = request.headers()[CALL_HEADER].to_str().unwrap();
        let call = Call::from_index(index.parse().unwrap());
        let (scenario, now) = (&self.world.scenario, self.world.now());

        let mut run = self.world.run.lock();
        if call.job >= scenario.warm_jobs {
            run.onset.get_or_insert(now);
        }
        let fate = run.onset.map(|onset| self.fate(call, now - onset));
        let (failure, advertised) = fate.unwrap_or_default();
        let latency = failure.and(scenario.fast_failure);
        let latency = duration(latency.unwrap_or_else(|| scenario.latency_of(call)));
        run.requests.push(Received {
            job: call.job,
            at: now,
            answered: now + latency.as_secs_f64(),
            failed: failure.is_some(),
        });
        sleep(latency)
            .map(move |()| answer(failure, advertised))
            .boxed()
    }
}

fn answer(failure: Option<Failure>, advertised: Option<String>) -> Result<Response, BoxError> {
    let mut head = http::Response::builder();
    if let Some(quota) = advertised {
        head = head.header("ratelimit", quota);
    }
    let head = match failure {
        None => head,
        Some(Failure::Status(status)) => head.status(status),
        Some(Failure::RetryAfter(wait)) => head.status(429).header(RETRY_AFTER, wait),
        Some(Failure::Unavailable(wait)) => head.status(503).header(RETRY_AFTER, wait),
        Some(Failure::Reset) => return Err(io::Error::from(io::ErrorKind::ConnectionReset).into()),
    };
    Ok(head.body("{}".into())?)
}
