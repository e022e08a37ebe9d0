//! Calls that lose one connection together.

use futures_util::future::join_all;
use http_body_util::BodyExt;
use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{CircuitBreakerLayer, CircuitState, ResilienceLayer};

use crate::support::{URL, get, ms};

#[tokio::test(start_paused = true)]
async fn one_lost_connection_does_not_open_the_circuit() {
    let lost = std::iter::repeat_n(Reply::reset().delay(ms(20)), 80);
    let layer = ResilienceLayer::new();
    let client = layer.layer(Upstream::new(lost.chain([Reply::ok()])));
    let results = join_all((0..80).map(|_| client.clone().oneshot(get(URL)))).await;
    assert!(results.iter().all(Result::is_ok));
    let counts = layer.circuits().counts();
    assert_eq!((counts.failures, counts.state_changes), (80, 0));
}

#[tokio::test(start_paused = true)]
async fn nor_does_one_that_was_carrying_many_bodies() {
    let layer = CircuitBreakerLayer::new();
    let client = layer.layer(Upstream::new([Reply::ok().pause(ms(20)).then_cut_off()]));
    let read = async |_| {
        client
            .clone()
            .oneshot(get(URL))
            .await
            .unwrap()
            .collect()
            .await
    };
    assert!(join_all((0..80).map(read)).await.iter().all(Result::is_err));
    assert_eq!(layer.handle().state(), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn connections_that_keep_breaking_do() {
    for latency in [0, 10, 1000] {
        let layer = CircuitBreakerLayer::new();
        let client = layer.layer(Upstream::new([Reply::reset().delay(ms(latency))]));
        for _ in 0..500 {
            tokio::spawn(client.clone().oneshot(get(URL)));
            sleep(ms(5)).await;
        }
        assert!(layer.handle().counts().refusals > 0, "{latency} ms");
    }
}
