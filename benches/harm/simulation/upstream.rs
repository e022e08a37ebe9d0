//! The service that every client calls. A request's fate is settled when it arrives.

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
use crate::scenario::{Call, Failure, Purpose, Trouble};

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
    quota: Quota,
}

impl Upstream {
    pub(super) fn new(world: &Arc<World>) -> Self {
        let state = State {
            attempts: vec![0; 2 * world.scenario.jobs],
            quota: Quota::default(),
        };
        Self {
            world: world.clone(),
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// How a request fails, if it does, `age` seconds into the trouble.
    fn failure(&self, call: Call, age: f64) -> Option<Failure> {
        let scenario = &self.world.scenario;
        let mut state = self.state.lock();
        state.attempts[call.index()] += 1;
        let attempt = state.attempts[call.index()];
        if age >= scenario.lasts {
            return None;
        }
        let fails = match scenario.trouble {
            Trouble::Random { share } => scenario.chance(Purpose::Failure, call, attempt) < share,
            Trouble::Down => true,
            Trouble::Flapping { down, period } => age % period < down,
            Trouble::Route { .. } => scenario.on_bad_route(call),
            Trouble::Poison { .. } => scenario.is_poison(call),
            Trouble::Quota {
                limit,
                window,
                refill,
            } => {
                let wait = state.quota.admit(age, limit, window, refill).err()?;
                return Some(match scenario.failure {
                    Failure::RetryAfter(_) => Failure::RetryAfter(wait.ceil() as u64),
                    failure => failure,
                });
            }
        };
        fails.then_some(scenario.failure)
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
        let failure = run.onset.and_then(|onset| self.failure(call, now - onset));
        let latency = failure.and(scenario.fast_failure);
        let latency = duration(latency.unwrap_or_else(|| scenario.latency_of(call)));
        run.requests.push(Received {
            job: call.job,
            at: now,
            answered: now + latency.as_secs_f64(),
            failed: failure.is_some(),
        });
        sleep(latency).map(move |()| answer(failure)).boxed()
    }
}

fn answer(failure: Option<Failure>) -> Result<Response, BoxError> {
    let head = http::Response::builder();
    let head = match failure {
        None => head,
        Some(Failure::Status(status)) => head.status(status),
        Some(Failure::RetryAfter(wait)) => head.status(429).header(RETRY_AFTER, wait),
        Some(Failure::Reset) => return Err(io::Error::from(io::ErrorKind::ConnectionReset).into()),
    };
    Ok(head.body("{}".into())?)
}
