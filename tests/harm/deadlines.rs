//! A deadline costs no more calls than it must.

use std::time::Duration;

use tower::Layer;
use tower_steady::ResilienceLayer;
use tower_steady::testing::{Reply, Upstream, seed_jitter};

use crate::outages::down_for;
use crate::support::{ms, secs};
use crate::workload::{Bucket, Client, chance, item, throttled};

fn with_deadline(deadline: Duration, upstream: &Upstream) -> Client {
    seed_jitter(1);
    Client::new(
        ResilienceLayer::new()
            .deadline(deadline)
            .layer(upstream.clone()),
    )
}

#[tokio::test(start_paused = true)]
async fn under_overload_the_quota_goes_to_calls_that_can_still_be_answered() {
    let mut bucket = Bucket::new(50.0, 50.0);
    let upstream = Upstream::from_fn(move |_| match bucket.take(1.0) {
        Ok(()) => Reply::ok().delay(ms(300)),
        Err(_) => Reply::status(429).delay(ms(2)),
    });
    // 100 calls a second for a minute, of which the quota allows half.
    let run = with_deadline(secs(2), &upstream)
        .arrivals(ms(10), 6000, item)
        .await;
    let done = 6000 - run.lost();
    assert!(done >= 2700, "{done} of 3,000");
}

#[tokio::test(start_paused = true)]
async fn a_batch_does_not_drain_its_jobs_into_a_pause() {
    let mut window = None;
    let upstream = Upstream::from_fn(move |request| {
        match request.at - *window.get_or_insert(request.at) < secs(10) {
            true => throttled(10).delay(ms(2)),
            false => Reply::ok().delay(ms(20)),
        }
    });
    let lost = with_deadline(secs(2), &upstream)
        .batch(4, 2000, item)
        .await
        .lost();
    assert!(lost <= 60, "{lost}");
}

#[tokio::test(start_paused = true)]
async fn a_batch_does_not_drain_its_jobs_into_an_open_circuit() {
    let client = with_deadline(ms(300), &down_for(5000, 50));
    // Each worker loses a job for each deadline of the outage and of the last open period.
    let lost = client.batch(4, 2000, item).await.lost();
    assert!(lost <= 150, "{lost}");
}

#[tokio::test(start_paused = true)]
async fn a_guessed_rate_does_not_cost_a_call_its_only_attempt() {
    let refusing = || {
        let mut refuses = chance(0.7);
        Upstream::from_fn(move |_| Reply::status(if refuses() { 429 } else { 200 }).delay(ms(20)))
    };
    let bare = Client::new(refusing())
        .arrivals(ms(40), 500, item)
        .await
        .lost();
    let lost = with_deadline(secs(1), &refusing())
        .arrivals(ms(40), 500, item)
        .await
        .lost();
    assert!(lost <= bare, "{lost} lost, and {bare} with no middleware");
}
