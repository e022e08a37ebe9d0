//! Reading and steering circuits from outside.

use tokio::time::sleep;
use tower::Layer;
use tower_steady::{CircuitBreakerLayer, CircuitState::*, ErrorKind, testing::Upstream};

use crate::fixtures::*;

#[tokio::test(start_paused = true)]
async fn the_handle_counts_and_announces_a_whole_cycle() {
    let breaker = CircuitBreakerLayer::new()
        .consecutive_failures(2)
        .open_for(secs(1));
    let handle = breaker.handle();
    let mut changes = handle.watch();
    let client = breaker.layer(Upstream::new([200, 429, 500, 500, 200]));
    for _ in 0..7 {
        _ = call(&client, get(URL)).await;
    }
    sleep(secs(1)).await;
    status(&client, get(URL)).await;

    let counts = handle.counts();
    assert_eq!((counts.calls, counts.successes, counts.failures), (5, 2, 2));
    assert_eq!((counts.refusals, counts.state_changes), (3, 3));
    for expected in [(Closed, Open), (Open, HalfOpen), (HalfOpen, Closed)] {
        let change = changes.next().await.unwrap();
        assert_eq!((change.from, change.to), expected);
        assert_eq!(change.dependency.to_string(), "http://upstream.test");
    }
    drop((breaker, handle, client));
    assert!(changes.next().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_forced_circuit_stays_open_until_it_is_reset() {
    let breaker = CircuitBreakerLayer::new();
    let client = breaker.layer(Upstream::new([200]));
    status(&client, get(URL)).await;

    breaker.handle().force_open();
    sleep(secs(3600)).await;
    for url in [URL, "http://never-called.test/"] {
        let error = call(&client, get(url)).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.retry_after()),
            (ErrorKind::CircuitOpen, None)
        );
    }
    breaker.handle().reset();
    assert_eq!(status(&client, get(URL)).await, 200);
}

#[tokio::test(start_paused = true)]
async fn a_handle_narrows_to_a_dependency_as_people_write_it() {
    for written in [
        "a.test",
        " A.Test ",
        "https://a.test",
        "HTTPS://a.test:443/v1/",
        "a.test:443",
    ] {
        let breaker = CircuitBreakerLayer::new();
        let client = breaker.layer(Upstream::new([200]));
        let handle = breaker.handle().dependency(written);
        handle.force_open();
        assert_eq!(handle.state(), Open);

        assert!(
            call(&client, get("https://a.test/")).await.is_err(),
            "{written}"
        );
        assert_eq!(status(&client, get("https://b.test/")).await, 200);
        assert_eq!((handle.counts().refusals, handle.counts().calls), (1, 0));
        let states: Vec<_> = breaker
            .handle()
            .circuits()
            .iter()
            .map(|circuit| circuit.state)
            .collect();
        assert_eq!(states, [Open, Closed]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_forgets_recent_failures() {
    let breaker = CircuitBreakerLayer::new().consecutive_failures(2);
    let client = breaker.layer(Upstream::new([500]));
    status(&client, get(URL)).await;
    breaker.handle().reset();
    status(&client, get(URL)).await;
    assert_eq!(breaker.handle().state(), Closed);
}
