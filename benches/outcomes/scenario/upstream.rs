//! An in-memory upstream with one thing wrong.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::StatusCode;
use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep_until};
use tower::{BoxError, Service};

use crate::message::{Request, Response};

const LATENCY: Duration = Duration::from_millis(10);
const SECOND: Duration = Duration::from_secs(1);

/// Times count from the start of the run.
#[derive(Clone, Debug)]
pub enum Fault {
    /// This share of answers is 503.
    Flaky { share: f64 },
    /// Every answer is 503 for a time.
    Outage { during: Range<Duration> },
    /// Serves a queue at a fixed rate, abandoned requests included, and stops for a time.
    Stall {
        during: Range<Duration>,
        per_second: u32,
    },
    /// A token bucket that holds one second's worth. Past it, a 429 with no headers.
    Quota { per_second: u32 },
}

/// A request as the upstream saw it.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    pub at: Duration,
    pub status: StatusCode,
}

#[derive(Clone)]
pub struct Upstream {
    start: Instant,
    state: Arc<Mutex<State>>,
}

struct State {
    fault: Fault,
    random: Xoshiro256PlusPlus,
    /// When the queue will be empty, or the bucket full.
    idle_at: Duration,
    received: Vec<Received>,
}

impl Upstream {
    pub(super) fn new(fault: Fault, seed: u64) -> Self {
        // Inverted, so that the faults do not follow jitter that was given the same seed.
        let random = SeedableRng::seed_from_u64(!seed);
        let state = State {
            fault,
            random,
            idle_at: Duration::ZERO,
            received: Vec::new(),
        };
        Self {
            start: Instant::now(),
            state: Arc::new(Mutex::new(state)),
        }
    }

    pub(super) fn start(&self) -> Instant {
        self.start
    }

    pub(super) fn requests(&self) -> Vec<Received> {
        self.state.lock().received.clone()
    }
}

impl State {
    /// The answer to a request that arrives now, and when work on it begins.
    fn serve(&mut self, now: Duration) -> (StatusCode, Duration) {
        let turn = self.idle_at.max(now);
        match &self.fault {
            Fault::Flaky { share } if self.random.random_bool(*share) => {
                (StatusCode::SERVICE_UNAVAILABLE, now)
            }
            Fault::Outage { during } if during.contains(&now) => {
                (StatusCode::SERVICE_UNAVAILABLE, now)
            }
            Fault::Flaky { .. } | Fault::Outage { .. } => (StatusCode::OK, now),
            Fault::Stall { during, per_second } => {
                let turn = if during.contains(&turn) {
                    during.end
                } else {
                    turn
                };
                self.idle_at = turn + SECOND / *per_second;
                (StatusCode::OK, turn)
            }
            Fault::Quota { .. } if turn >= now + SECOND => (StatusCode::TOO_MANY_REQUESTS, now),
            Fault::Quota { per_second } => {
                self.idle_at = turn + SECOND / *per_second;
                (StatusCode::OK, now)
            }
        }
    }
}

impl Service<Request> for Upstream {
    type Response = Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request) -> Self::Future {
        let Self { start, state } = self.clone();
        // As with a real client, nothing is sent until the future is polled.
        async move {
            let at = start.elapsed();
            let (status, begun) = state.lock().serve(at);
            state.lock().received.push(Received { at, status });
            sleep_until(start + begun + LATENCY).await;
            Ok(http::Response::builder()
                .status(status)
                .body(Default::default())?)
        }
        .boxed()
    }
}
