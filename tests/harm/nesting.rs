//! A stack inside another behaves as one.

use tokio::time::sleep;
use tower::Layer;
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{CircuitBreakerLayer, CircuitState, ResilienceLayer};

use crate::support::{URL, post, secs};
use crate::workload::{Client, item};

fn nested(upstream: &Upstream) -> Client {
    Client::new((ResilienceLayer::new(), ResilienceLayer::new()).layer(upstream.clone()))
}

#[tokio::test(start_paused = true)]
async fn the_outer_preset_does_not_cut_a_delay_short() {
    let upstream = Upstream::new([Reply::status(503).header("retry-after", "60"), Reply::ok()]);
    assert_eq!(nested(&upstream).send(item(0)).await, Ok(200));
    assert!(upstream.gaps()[0] >= secs(60), "{:?}", upstream.gaps());
}

#[tokio::test(start_paused = true)]
async fn slow_failures_are_not_retried_by_both() {
    let upstream = Upstream::new([Reply::status(503).delay(secs(12))]);
    assert_eq!(nested(&upstream).send(item(0)).await, Ok(503));
    assert_eq!(upstream.request_count(), 4);
}

#[tokio::test(start_paused = true)]
async fn one_layer_applied_twice_closes_its_circuit_again() {
    for in_preset in [true, false] {
        let (upstream, breaker) = (Upstream::new([500]), CircuitBreakerLayer::new());
        let circuit = breaker.handle();
        let preset = ResilienceLayer::new().circuit_breaker(breaker.clone());
        let client = match in_preset {
            true => Client::new((&preset, &preset).layer(upstream.clone())),
            false => Client::new((&breaker, &breaker).layer(upstream.clone())),
        };
        client.batch(30, 30, |_| post(URL, "order")).await;
        assert_ne!(circuit.state(), CircuitState::Closed, "preset: {in_preset}");

        upstream.set_script([200]);
        sleep(secs(2)).await;
        assert_eq!(client.send(post(URL, "order")).await, Ok(200));
        assert_eq!(circuit.state(), CircuitState::Closed, "preset: {in_preset}");
    }
}
