//! The callers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tower::ServiceExt;

use crate::message::Client;

#[derive(Clone, Copy, Debug)]
pub enum Load {
    /// Calls arrive at a fixed rate, whatever the answers.
    Steady { per_second: u32, length: Duration },
    /// Each worker takes the next job when its last one ends. A failed job is lost.
    Workers { workers: usize, jobs: usize },
}

/// A call as its caller saw it.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub began: Duration,
    pub ended: Duration,
    pub succeeded: bool,
}

impl Load {
    pub(super) async fn drive(self, client: impl Client, start: Instant) -> Vec<Call> {
        match self {
            Self::Steady { per_second, length } => {
                let mut calls = JoinSet::new();
                let arrivals = (0..).map(|index| Duration::from_secs(index) / per_second);
                for arrival in arrivals.take_while(|&arrival| arrival < length) {
                    sleep_until(start + arrival).await;
                    calls.spawn(call(client.clone(), start));
                }
                calls.join_all().await
            }
            Self::Workers { workers, jobs } => {
                let taken = Arc::new(AtomicUsize::new(0));
                let worker = |_| work(client.clone(), start, taken.clone(), jobs);
                (0..workers)
                    .map(worker)
                    .collect::<JoinSet<_>>()
                    .join_all()
                    .await
                    .concat()
            }
        }
    }
}

async fn work(
    client: impl Client,
    start: Instant,
    taken: Arc<AtomicUsize>,
    jobs: usize,
) -> Vec<Call> {
    let mut calls = Vec::new();
    while taken.fetch_add(1, Ordering::Relaxed) < jobs {
        calls.push(call(client.clone(), start).await);
    }
    calls
}

async fn call(client: impl Client, start: Instant) -> Call {
    let request = http::Request::get("https://api.example.com/v1/items");
    let began = start.elapsed();
    let answer = client
        .oneshot(request.body(Default::default()).unwrap())
        .await;
    let succeeded = answer.is_ok_and(|response| response.status().is_success());
    Call {
        began,
        ended: start.elapsed(),
        succeeded,
    }
}
