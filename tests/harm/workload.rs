//! The stacks under test behind one type, and ways of calling them.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, StreamExt, stream};
use http::Response;
use http_body_util::Full;
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceExt};
use tower_steady::testing::{Reply, Upstream, seed_jitter};
use tower_steady::{
    CircuitBreakerLayer, Error, ErrorKind, RateLimitLayer, ResilienceLayer, RetryLayer,
    TimeoutLayer,
};

use crate::support::{BoxError, URL, get, secs};

pub type Request = http::Request<Full<Bytes>>;
/// The status of a call's answer, or why it had none.
pub type Ending = Result<u16, ErrorKind>;

#[derive(Clone)]
pub struct Client(Arc<dyn Fn(Request) -> BoxFuture<'static, Ending> + Send + Sync>);

impl Client {
    pub fn new<S, B>(service: S) -> Self
    where
        S: Service<Request, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        let ending = |result: Result<Response<B>, S::Error>| match result {
            Ok(response) => Ok(response.status().as_u16()),
            Err(error) => Err(Error::find(&*error.into()).expect("our error").kind()),
        };
        Self(Arc::new(move |request| {
            service.clone().oneshot(request).map(ending).boxed()
        }))
    }

    pub fn send(&self, request: Request) -> BoxFuture<'static, Ending> {
        (self.0)(request)
    }

    pub async fn timed(&self, request: Request) -> (Ending, Duration) {
        let started = Instant::now();
        (self.send(request).await, started.elapsed())
    }

    /// Each worker takes the next job as soon as it has finished one.
    pub async fn batch(&self, workers: usize, jobs: usize, job: impl Fn(usize) -> Request) -> Run {
        let (started, next) = (Instant::now(), Cell::new(0));
        let work = async |_| {
            let mut calls = Vec::new();
            while next.get() < jobs {
                let number = next.replace(next.get() + 1);
                calls.push((number, self.timed(job(number)).await));
            }
            calls
        };
        let mut calls = join_all((0..workers).map(work)).await.concat();
        calls.sort_by_key(|(number, _)| *number);
        Run {
            calls: calls.into_iter().map(|(_, call)| call).collect(),
            elapsed: started.elapsed(),
        }
    }

    /// Calls arrive one each `gap`, whatever the answers.
    pub async fn arrivals(
        &self,
        gap: Duration,
        jobs: usize,
        job: impl Fn(usize) -> Request,
    ) -> Run {
        let (started, job) = (Instant::now(), &job);
        let call = async |number| {
            sleep(gap * number as u32).await;
            self.timed(job(number)).await
        };
        Run {
            calls: join_all((0..jobs).map(call)).await,
            elapsed: started.elapsed(),
        }
    }

    /// `buffered(8)`, whose calls nothing polls during the further call in the loop's body.
    pub async fn buffered_loop(&self, jobs: usize, job: impl Fn(usize) -> Request) -> Duration {
        let started = Instant::now();
        let mut firsts = stream::iter(0..jobs).map(|n| self.send(job(n))).buffered(8);
        while let Some(first) = firsts.next().await {
            assert_eq!((first, self.send(job(jobs)).await), (Ok(200), Ok(200)));
        }
        started.elapsed()
    }
}

pub struct Run {
    /// In the order of the jobs.
    pub calls: Vec<(Ending, Duration)>,
    pub elapsed: Duration,
}

impl Run {
    pub fn lost(&self) -> usize {
        self.lost_among(|_| true)
    }

    pub fn lost_among(&self, counts: impl Fn(usize) -> bool) -> usize {
        let calls = self.calls.iter().enumerate();
        (calls.filter(|(job, (ending, _))| counts(*job) && *ending != Ok(200))).count()
    }

    pub fn slowest_among(&self, counts: impl Fn(usize) -> bool) -> Duration {
        let calls = self.calls.iter().enumerate();
        let times = calls.filter_map(|(job, (_, took))| counts(job).then_some(*took));
        times.max().expect("some job counts")
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Stack {
    Preset,
    Separate,
}

pub const STACKS: [Stack; 2] = [Stack::Preset, Stack::Separate];

impl Stack {
    pub fn over(self, upstream: &Upstream) -> Client {
        seed_jitter(1);
        let separate = (
            RetryLayer::new(),
            CircuitBreakerLayer::new(),
            RateLimitLayer::adaptive(),
            TimeoutLayer::new(secs(30)),
        );
        match self {
            Self::Preset => Client::new(ResilienceLayer::new().layer(upstream.clone())),
            Self::Separate => Client::new(separate.layer(upstream.clone())),
        }
    }
}

pub fn item(number: usize) -> Request {
    get(format!("{URL}items/{number}"))
}

/// The number in the path of an [`item`].
pub fn item_number(uri: &http::Uri) -> usize {
    uri.path().rsplit('/').next().unwrap().parse().unwrap()
}

pub fn throttled(seconds: u64) -> Reply {
    Reply::status(429).header("retry-after", seconds.to_string())
}

/// True for `share` of its calls, and the same ones on every run.
pub fn chance(share: f64) -> impl FnMut() -> bool + Send {
    use rand::{RngExt, SeedableRng, rngs::SmallRng};
    let mut random = SmallRng::seed_from_u64(1);
    move || random.random_bool(share)
}

/// A server's token bucket, which starts full.
pub struct Bucket {
    size: f64,
    per_second: f64,
    pub level: f64,
    at: Instant,
}

impl Bucket {
    pub fn new(size: f64, per_second: f64) -> Self {
        Self {
            size,
            per_second,
            level: size,
            at: Instant::now(),
        }
    }

    /// Takes `cost`, or says in how many seconds it could.
    pub fn take(&mut self, cost: f64) -> Result<(), f64> {
        let refill = self.at.elapsed().as_secs_f64() * self.per_second;
        (self.level, self.at) = ((self.level + refill).min(self.size), Instant::now());
        if self.level + 1e-6 < cost {
            return Err((cost - self.level) / self.per_second);
        }
        self.level -= cost;
        Ok(())
    }

    pub fn seconds_until_full(&self) -> f64 {
        (self.size - self.level) / self.per_second
    }
}
