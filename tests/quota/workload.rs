//! Ways of calling a client, and what came of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::{Service, ServiceExt};

use crate::support::get;

pub trait Client: Clone + Send + 'static {
    /// Whether a GET of `url` ended in a success.
    fn succeeds(self, url: &str) -> impl Future<Output = bool> + Send + use<Self>;
}

impl<S, B> Client for S
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>, Future: Send> + Clone + Send + 'static,
{
    fn succeeds(self, url: &str) -> impl Future<Output = bool> + Send + use<S, B> {
        let call = self.oneshot(get(url));
        async {
            call.await
                .is_ok_and(|response| response.status().is_success())
        }
    }
}

pub struct Run {
    pub failed: usize,
    pub elapsed: Duration,
    /// Of the calls that succeeded, shortest first.
    pub latencies: Vec<Duration>,
}

impl Run {
    async fn of(tasks: JoinSet<Vec<Option<Duration>>>, started: Instant) -> Self {
        let calls = tasks.join_all().await.concat();
        let mut latencies: Vec<_> = calls.iter().copied().flatten().collect();
        latencies.sort();
        Self {
            failed: calls.len() - latencies.len(),
            elapsed: started.elapsed(),
            latencies,
        }
    }

    pub fn median(&self) -> Duration {
        self.latencies[self.latencies.len() / 2]
    }
}

async fn timed(call: impl Future<Output = bool>) -> Option<Duration> {
    let started = Instant::now();
    call.await.then(|| started.elapsed())
}

/// Each worker takes the next job as soon as it has finished one.
pub async fn workers(client: &impl Client, url: &str, workers: u32, jobs: u32) -> Run {
    let (started, taken) = (Instant::now(), Arc::new(AtomicU32::new(0)));
    let worker = |_| {
        let (client, url, taken) = (client.clone(), url.to_owned(), taken.clone());
        async move {
            let mut calls = Vec::new();
            while taken.fetch_add(1, Ordering::Relaxed) < jobs {
                calls.push(timed(client.clone().succeeds(&url)).await);
            }
            calls
        }
    };
    Run::of((0..workers).map(worker).collect(), started).await
}

/// Calls arrive one each `gap`, whatever the answers.
pub async fn arrivals(client: &impl Client, url: &str, gap: Duration, jobs: u32) -> Run {
    let (started, mut tasks) = (Instant::now(), JoinSet::new());
    for _ in 0..jobs {
        let call = client.clone().succeeds(url);
        tasks.spawn(async { vec![timed(call).await] });
        sleep(gap).await;
    }
    Run::of(tasks, started).await
}

/// The most requests that may be refused, and the least of the quota to be used, in percent.
#[derive(Clone, Copy)]
pub struct Target {
    pub refused: f64,
    pub used: f64,
}

pub const BY_FEEDBACK: Target = Target {
    refused: 10.0,
    used: 80.0,
};
pub const BY_HEADERS: Target = Target {
    refused: 3.0,
    used: 95.0,
};

impl Target {
    #[track_caller]
    pub fn check(self, label: &str, run: &Run, refusals: u32, per_second: f64) {
        let done = run.latencies.len() as f64;
        let refused = 100.0 * f64::from(refusals) / (done + f64::from(refusals));
        let used = 100.0 * done / (per_second * run.elapsed.as_secs_f64());
        let outcome = format!(
            "{label}: {} failed, {refused:.1}% refused, {used:.0}% used",
            run.failed
        );
        println!("{outcome}");
        assert!(
            run.failed == 0 && refused <= self.refused && used >= self.used,
            "{outcome}"
        );
    }
}
