use std::sync::mpsc;

use http::StatusCode;
use tower::{Layer, ServiceExt};
use tower_steady::telemetry::{Cause, EventKind};
use tower_steady::testing::Upstream;
use tower_steady::{Backoff, CircuitBreakerLayer, CircuitState, ResilienceLayer, RetryLayer};

use crate::support::{URL, get, secs};

#[tokio::test(start_paused = true)]
async fn the_hook_hears_a_call_in_order() {
    let (sender, heard) = mpsc::channel();
    let layer = ResilienceLayer::new()
        .dependency("shop")
        .retry(RetryLayer::new().backoff(Backoff::constant(secs(1))))
        .on_event(move |event| {
            assert_eq!(event.dependency().to_string(), "shop");
            sender.send(event.kind()).unwrap();
        });
    let client = layer.layer(Upstream::new([503, 200]));
    client.oneshot(get(URL)).await.unwrap();

    let events = Vec::from_iter(heard.try_iter());
    assert!(
        matches!(
            events[..],
            [
                EventKind::Attempt { number: 1, .. },
                EventKind::Retry {
                    cause: Cause::Status(StatusCode::SERVICE_UNAVAILABLE),
                    delay,
                    ..
                },
                EventKind::Attempt { number: 2, .. },
                EventKind::Recovered { attempts: 2, .. },
            ] if delay == secs(1)
        ),
        "{events:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_hook_can_read_the_circuit_that_it_hears_about() {
    let (sender, heard) = mpsc::channel();
    let breaker = CircuitBreakerLayer::new().consecutive_failures(1);
    let circuits = breaker.handle();
    let breaker = breaker.on_event(move |event| {
        if let EventKind::CircuitChanged { to, .. } = event.kind() {
            sender.send((to, circuits.state())).unwrap();
        }
    });
    let client = breaker.layer(Upstream::new([503]));
    client.oneshot(get(URL)).await.unwrap();

    let open = CircuitState::Open;
    assert_eq!(Vec::from_iter(heard.try_iter()), [(open, open)]);
}
