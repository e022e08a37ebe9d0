//! An in-memory API with a quota.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response, StatusCode};
use tokio::time::{Instant, sleep};
use tower::Service;

use crate::support::{ms, secs};

#[derive(Clone, Copy, Debug)]
pub enum Algorithm {
    FixedWindow,
    SlidingWindow,
    TokenBucket,
    /// A bucket that holds only this many calls, as nginx's does.
    LeakyBucket(u32),
}

pub const ALGORITHMS: [Algorithm; 3] = [
    Algorithm::FixedWindow,
    Algorithm::SlidingWindow,
    Algorithm::TokenBucket,
];

/// What the answers say about the quota.
#[derive(Clone, Copy, Debug)]
pub enum Says {
    Nothing,
    RetryAfter,
    /// `RateLimit-Limit`, `-Remaining` and `-Reset`, in whole seconds, and `Retry-After`.
    Ietf,
    /// `X-RateLimit-*`, with the time to a full quota in milliseconds.
    Milliseconds,
    OpenAi,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub algorithm: Algorithm,
    pub says: Says,
    pub limit: u32,
    pub window: Duration,
    /// How much of a fixed window has passed at the start.
    pub phase: f64,
    pub latency: Duration,
    /// How much longer an accepted call takes than a refused one.
    pub work: Duration,
}

impl Plan {
    pub fn per_second(limit: u32, algorithm: Algorithm, says: Says) -> Self {
        Self {
            algorithm,
            says,
            limit,
            window: secs(1),
            phase: 0.0,
            latency: ms(10),
            work: Duration::ZERO,
        }
    }

    pub fn start(self) -> Provider {
        tower_steady::testing::seed_jitter(self.limit.into());
        let ledger = Ledger {
            plan: self,
            started: Instant::now(),
            counted: VecDeque::new(),
            level: 0.0,
            drained_at: 0.0,
            accepted: 0,
            refused: 0,
        };
        Provider(Arc::new(Mutex::new(ledger)))
    }
}

struct Ledger {
    plan: Plan,
    started: Instant,
    /// For windows: when each call that still counts stops counting, in seconds.
    counted: VecDeque<f64>,
    /// For buckets: how many calls have yet to drain.
    level: f64,
    drained_at: f64,
    accepted: u32,
    refused: u32,
}

struct Ruling {
    accepted: bool,
    remaining: u32,
    until_more: f64,
    until_full: f64,
}

/// Keeps rounding errors from refusing a call that is exactly on time.
const EPSILON: f64 = 1e-7;

impl Ledger {
    fn rule(&mut self) -> Ruling {
        let (now, window) = (
            self.started.elapsed().as_secs_f64(),
            self.plan.window.as_secs_f64(),
        );
        let ruling = match self.plan.algorithm {
            Algorithm::FixedWindow => {
                let passed = (now / window + self.plan.phase + EPSILON).floor();
                self.count_until((passed + 1.0 - self.plan.phase) * window, now)
            }
            Algorithm::SlidingWindow => self.count_until(now + window, now),
            Algorithm::TokenBucket => self.pour(self.plan.limit, now),
            Algorithm::LeakyBucket(size) => self.pour(size, now),
        };
        *(if ruling.accepted {
            &mut self.accepted
        } else {
            &mut self.refused
        }) += 1;
        ruling
    }

    fn count_until(&mut self, expiry: f64, now: f64) -> Ruling {
        self.counted.drain(
            ..self
                .counted
                .partition_point(|&expiry| expiry <= now + EPSILON),
        );
        let accepted = self.counted.len() < self.plan.limit as usize;
        self.counted.extend(accepted.then_some(expiry));
        let remaining = self.plan.limit.saturating_sub(self.counted.len() as u32);
        let (first, last) = (self.counted[0], self.counted[self.counted.len() - 1]);
        Ruling {
            accepted,
            remaining,
            until_more: first - now,
            until_full: last - now,
        }
    }

    fn pour(&mut self, size: u32, now: f64) -> Ruling {
        let rate = f64::from(self.plan.limit) / self.plan.window.as_secs_f64();
        self.level = (self.level - (now - self.drained_at) * rate).max(0.0);
        self.drained_at = now;
        let accepted = self.level + 1.0 <= f64::from(size) + EPSILON;
        self.level += f64::from(accepted);
        let room = f64::from(size) - self.level + EPSILON;
        Ruling {
            accepted,
            remaining: room as u32,
            until_more: (1.0 - room.fract()) / rate,
            until_full: self.level / rate,
        }
    }
}

#[derive(Clone)]
pub struct Provider(Arc<Mutex<Ledger>>);

impl Provider {
    pub fn set_limit(&self, limit: u32) {
        self.0.lock().unwrap().plan.limit = limit;
    }

    pub fn accepted(&self) -> u32 {
        self.0.lock().unwrap().accepted
    }

    pub fn refused(&self) -> u32 {
        self.0.lock().unwrap().refused
    }

    async fn answer(self) -> Result<Response<String>, Infallible> {
        let (plan, ruling) = {
            let mut ledger = self.0.lock().unwrap();
            (ledger.plan, ledger.rule())
        };
        sleep(
            plan.latency
                + if ruling.accepted {
                    plan.work
                } else {
                    Duration::ZERO
                },
        )
        .await;

        let mut response = Response::new(String::new());
        let mut set =
            |name: &'static str, value: HeaderValue| response.headers_mut().insert(name, value);
        let rounded_up = |time: f64| HeaderValue::from((time - EPSILON).ceil() as u64);
        if !ruling.accepted && matches!(plan.says, Says::RetryAfter | Says::Ietf) {
            set("retry-after", rounded_up(ruling.until_more));
        }
        let quota = match plan.says {
            Says::Nothing | Says::RetryAfter => None,
            Says::Ietf => Some((
                ["ratelimit-limit", "ratelimit-remaining", "ratelimit-reset"],
                rounded_up(ruling.until_more),
            )),
            Says::Milliseconds => Some((
                [
                    "x-ratelimit-limit",
                    "x-ratelimit-remaining",
                    "x-ratelimit-reset",
                ],
                rounded_up(ruling.until_full * 1000.0),
            )),
            Says::OpenAi => Some((
                [
                    "x-ratelimit-limit-requests",
                    "x-ratelimit-remaining-requests",
                    "x-ratelimit-reset-requests",
                ],
                format!("{:.6}s", ruling.until_full).try_into().unwrap(),
            )),
        };
        if let Some((names, reset)) = quota {
            for (name, value) in
                names
                    .into_iter()
                    .zip([plan.limit.into(), ruling.remaining.into(), reset])
            {
                set(name, value);
            }
        }
        if !ruling.accepted {
            *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
        }
        Ok(response)
    }
}

impl<B> Service<Request<B>> for Provider {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<B>) -> Self::Future {
        Box::pin(self.clone().answer())
    }
}
