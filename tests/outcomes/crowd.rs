//! A thousand separate clients that fail at the same instant.

use std::time::Duration;

use futures_util::future::join_all;
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Reply, Upstream};

use crate::scenario::preset;
use crate::support::{get, ms, secs};

const CLIENTS: u64 = 1000;

/// How long each client waited before its retry, in order.
async fn waits_after(failure: Reply, seed: u64) -> Vec<Duration> {
    let layers: Vec<_> = (0..CLIENTS).map(|_| preset(seed)).collect();
    let calls = layers.iter().map(|layer| {
        let upstream = Upstream::new([failure.clone(), Reply::ok()]);
        let call = layer
            .layer(upstream.clone())
            .oneshot(get("http://api.test/"));
        async move {
            assert_eq!(call.await.unwrap().status(), 200);
            upstream.gaps()[0]
        }
    });
    let mut waits = join_all(calls).await;
    waits.sort();
    waits
}

fn assert_spread(waits: &[Duration]) {
    let within_10_ms =
        |first: usize| waits[first..].partition_point(|&wait| wait < waits[first] + ms(10));
    let busiest = (0..waits.len()).map(within_10_ms).max().unwrap();
    assert!(busiest <= waits.len() / 10, "{busiest} retries in 10 ms");
}

#[tokio::test(start_paused = true)]
async fn clients_that_fail_together_do_not_retry_together() {
    for seed in 1..=5 {
        assert_spread(&waits_after(Reply::status(503), seed).await);
    }
}

#[tokio::test(start_paused = true)]
async fn clients_told_the_same_time_come_back_after_it_and_spread_out() {
    for (seed, status) in [(1, 429), (2, 429), (3, 503), (4, 503)] {
        let waits = waits_after(Reply::status(status).header("retry-after", "2"), seed).await;
        assert!(waits[0] >= secs(2), "a retry after {:?}", waits[0]);
        assert_spread(&waits);
    }
}
