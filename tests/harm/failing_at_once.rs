//! Which calls wait for an open circuit, and which do not.

use std::time::Duration;

use tower::Layer;
use tower_steady::testing::Upstream;
use tower_steady::{
    CircuitBreakerLayer, CircuitState, ErrorKind, Failover, FallbackLayer, ResilienceLayer,
    RetryLayer,
};

use crate::support::{URL, post, secs};
use crate::workload::{Client, Ending, item};

const REFUSED: (Ending, Duration) = (Err(ErrorKind::CircuitOpen), Duration::ZERO);

/// Opens the circuit, heals the upstream, and makes one more call.
async fn call_just_after_opening(stack: impl FnOnce(Upstream) -> Client) -> (Ending, Duration) {
    let upstream = Upstream::new([500]);
    let client = stack(upstream.clone());
    client.batch(1, 20, |_| post(URL, "order")).await;
    upstream.set_script([200]);
    client.timed(post(URL, "order")).await
}

fn preset(layer: ResilienceLayer) -> impl FnOnce(Upstream) -> Client {
    move |upstream| Client::new(layer.layer(upstream))
}

fn with_breaker(breaker: CircuitBreakerLayer) -> impl FnOnce(Upstream) -> Client {
    preset(ResilienceLayer::new().circuit_breaker(breaker))
}

#[tokio::test(start_paused = true)]
async fn a_call_under_a_retry_layer_waits_for_a_young_circuit() {
    let layers = (RetryLayer::new(), CircuitBreakerLayer::new());
    for (ending, took) in [
        call_just_after_opening(preset(ResilienceLayer::new())).await,
        call_just_after_opening(|upstream| Client::new(layers.layer(upstream))).await,
    ] {
        assert_eq!(ending, Ok(200));
        assert!(!took.is_zero() && took < secs(1), "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_breaker_refuses_at_once() {
    let lone = |upstream| Client::new(CircuitBreakerLayer::new().layer(upstream));
    assert_eq!(call_just_after_opening(lone).await, REFUSED);
}

#[tokio::test(start_paused = true)]
async fn a_long_open_period_or_no_wait_refuses_at_once() {
    for breaker in [
        CircuitBreakerLayer::new().open_for(secs(10)),
        CircuitBreakerLayer::new().max_wait(Duration::ZERO),
    ] {
        assert_eq!(
            call_just_after_opening(with_breaker(breaker)).await,
            REFUSED
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_circuit_that_is_forced_open_refuses_at_once() {
    let layer = ResilienceLayer::new();
    layer.circuits().force_open();
    let client = Client::new(layer.layer(Upstream::new([200])));
    assert_eq!(client.timed(item(0)).await, REFUSED);
}

#[tokio::test(start_paused = true)]
async fn a_call_with_another_service_goes_there_at_once() {
    let fallback = FallbackLayer::new().fail_over(Failover::to(Upstream::new([202])));
    let layer = ResilienceLayer::new().fallback(fallback);
    let ending = call_just_after_opening(preset(layer.clone())).await;
    assert_eq!(ending, (Ok(202), Duration::ZERO));
    assert_eq!(layer.circuits().state(), CircuitState::Open);
}

#[cfg(feature = "serde")]
#[tokio::test(start_paused = true)]
async fn a_file_can_turn_the_wait_off() {
    let layer = crate::proxy::configured("circuit_breaker.max_wait = 0");
    assert_eq!(call_just_after_opening(preset(layer)).await, REFUSED);
}
