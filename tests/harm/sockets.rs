//! The same outcomes with hyper, over loopback and on the real clock.

use tokio::time::timeout;
use tower::Layer;
use tower_steady::testing::{Server, Upstream};
use tower_steady::{RateLimitLayer, ResilienceLayer};

use crate::outages::{down_for, failing_fast, poisoned};
use crate::queues::throttling;
use crate::support::{get, http1_client, secs};
use crate::throttling::limiter;
use crate::workload::{Client, Request, Run};

fn item_at(server: &Server) -> impl Fn(usize) -> Request {
    move |number| get(server.url(&format!("/items/{number}")))
}

async fn batch(upstream: Upstream, workers: usize, jobs: usize) -> Run {
    let server = upstream.serve().await.unwrap();
    let client = Client::new(ResilienceLayer::new().layer(http1_client()));
    let run = client.batch(workers, jobs, item_at(&server));
    timeout(secs(100), run).await.unwrap()
}

#[tokio::test]
async fn a_batch_loses_nothing_to_a_blip() {
    assert_eq!(batch(down_for(200, 500), 50, 3000).await.lost(), 0);
}

#[tokio::test]
async fn adjacent_poison_jobs_cost_no_healthy_job() {
    assert_eq!(batch(poisoned(500..530), 50, 3000).await.lost(), 30);
}

#[tokio::test]
async fn failures_that_return_before_any_success_cost_no_more_than_chance() {
    // One call in 10,000 fails four times.
    let lost = batch(failing_fast(0.1), 200, 1000).await.lost();
    assert!(lost <= 3, "{lost}");
}

#[tokio::test]
async fn a_buffered_loop_is_not_stalled() {
    for limit in [RateLimitLayer::adaptive(), RateLimitLayer::per_second(200)] {
        let server = throttling(0, 1).serve().await.unwrap();
        let layer = ResilienceLayer::new().rate_limit(limit);
        let client = Client::new(layer.layer(http1_client()));
        // A stall would last for the five minutes of `max_wait`.
        let run = timeout(secs(60), client.buffered_loop(50, item_at(&server)));
        run.await.expect("the loop ends");
    }
}

#[tokio::test]
async fn a_batch_loses_nothing_to_a_limiter_that_answers_503() {
    assert_eq!(batch(limiter(503, 20.0).0, 50, 400).await.lost(), 0);
}
