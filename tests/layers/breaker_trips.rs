//! What opens a circuit, and what does not.

use futures_util::FutureExt;
use http_body_util::BodyExt;
use tokio::time::sleep;
use tower::Layer;
use tower_steady::{
    CircuitBreakerLayer,
    CircuitState::{self, *},
    ErrorKind, RateLimitLayer, ResilienceLayer,
    classify::Health,
    testing::{Reply, Upstream},
};

use crate::fixtures::*;

/// The state after one call for each reply, each read to its end.
async fn after(
    breaker: &CircuitBreakerLayer,
    replies: impl IntoIterator<Item: Into<Reply>>,
) -> CircuitState {
    for reply in replies {
        if let Ok(response) = call(&breaker.layer(Upstream::new([reply])), get(URL)).await {
            _ = response.collect().await;
        }
    }
    breaker.handle().state()
}

#[tokio::test(start_paused = true)]
async fn only_an_unbroken_run_of_failures_is_consecutive() {
    let breaker = CircuitBreakerLayer::new().consecutive_failures(3);
    assert_eq!(after(&breaker, [500, 500, 200, 500, 500]).await, Closed);
    assert_eq!(after(&breaker, [Reply::refuse()]).await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_success_that_fills_the_window_can_open_it() {
    let breaker = CircuitBreakerLayer::new()
        .minimum_calls(3)
        .failure_rate(0.5);
    assert_eq!(after(&breaker, [500, 500]).await, Closed);
    assert_eq!(after(&breaker, [200]).await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_count_window_slides() {
    let breaker = CircuitBreakerLayer::new()
        .window_calls(4)
        .failure_rate(0.75);
    assert_eq!(
        after(&breaker, [500, 500, 200, 200, 200, 200, 500, 500]).await,
        Closed
    );
    assert_eq!(after(&breaker, [500]).await, Open);
}

#[tokio::test(start_paused = true)]
async fn a_time_window_slides() {
    let breaker = CircuitBreakerLayer::new()
        .window_time(secs(10))
        .minimum_calls(3)
        .failure_rate(1.0);
    for _ in 0..4 {
        sleep(secs(6)).await;
        assert_eq!(after(&breaker, [500]).await, Closed);
    }
    assert_eq!(after(&breaker, [500]).await, Open);
}

#[tokio::test(start_paused = true)]
async fn slow_calls_open_it_and_long_bodies_do_not() {
    let breaker = CircuitBreakerLayer::new()
        .window_calls(2)
        .slow_calls(secs(1), 1.0);
    let slow = Reply::ok().body("late").delay(secs(2));
    assert_eq!(
        after(
            &breaker,
            [trickle(5, secs(1)), trickle(5, secs(1)), slow.clone()]
        )
        .await,
        Closed
    );
    assert_eq!(after(&breaker, [slow]).await, Open);
}

#[tokio::test(start_paused = true)]
async fn time_in_a_limiters_queue_is_not_a_slow_call() {
    let breaker = || {
        CircuitBreakerLayer::new()
            .window_calls(2)
            .slow_calls(secs(1), 1.0)
    };
    let limiter = || RateLimitLayer::per_minute(6);
    let preset = ResilienceLayer::new()
        .circuit_breaker(breaker())
        .rate_limit(limiter())
        .layer(Upstream::new([200]));
    for _ in 0..5 {
        assert_eq!(status(&preset, get(URL)).await, 200);
    }
    let by_hand = breaker().layer(limiter().layer(Upstream::new([200])));
    for _ in 0..5 {
        assert_eq!(status(&by_hand, get(URL)).await, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn outcomes_on_the_callers_side_leave_it_closed() {
    let breaker = CircuitBreakerLayer::new().consecutive_failures(1);
    let hung = breaker.layer(Upstream::new([Reply::hang()]));
    let limited = breaker.layer(
        RateLimitLayer::per_minute(1)
            .fail_fast()
            .layer(Upstream::new([200])),
    );
    for _ in 0..50 {
        assert!(call(&hung, get(URL)).now_or_never().is_none());
        _ = call(&limited, get(URL)).await;
        assert_eq!(after(&breaker, [401, 404, 429]).await, Closed);
    }
    assert_eq!(breaker.handle().counts().failures, 0);
}

#[tokio::test(start_paused = true)]
async fn throttling_can_be_made_to_count() {
    let breaker = CircuitBreakerLayer::new()
        .consecutive_failures(2)
        .classify_response(|_, verdict| match verdict.health() {
            Health::Throttled => verdict.with_health(Health::Failure),
            _ => verdict,
        });
    assert_eq!(after(&breaker, [429, 429]).await, Open);
}

#[tokio::test(start_paused = true)]
async fn timeouts_reach_the_breaker() {
    for layer in [
        ResilienceLayer::new().attempt_timeout(secs(1)),
        ResilienceLayer::new().deadline(secs(1)),
    ] {
        let client = layer.layer(Upstream::new([Reply::hang()]));
        for _ in 0..20 {
            assert_eq!(
                call(&client, post(URL, "")).await.unwrap_err().kind(),
                ErrorKind::Timeout
            );
        }
        assert_eq!(layer.circuits().state(), Open);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_is_judged_once_when_its_body_ends() {
    let breaker = CircuitBreakerLayer::new().consecutive_failures(3);
    let unread = call(
        &breaker.layer(Upstream::new([trickle(2, secs(1))])),
        get(URL),
    )
    .await;
    assert_eq!(breaker.handle().counts().successes, 0);
    drop(unread);

    assert_eq!(
        after(&breaker, vec![Reply::ok().body("start").then_cut_off(); 3]).await,
        Open
    );
    let counts = breaker.handle().counts();
    assert_eq!((counts.calls, counts.successes, counts.failures), (4, 1, 3));
}

#[tokio::test(start_paused = true)]
async fn a_dependency_is_an_origin_or_a_name() {
    let breaker = || CircuitBreakerLayer::new().consecutive_failures(1);
    let by_tenant = breaker().dependency_by(|head| head.uri.query().map(str::to_owned));
    for (breaker, second, shares_the_circuit) in [
        (breaker(), "http://user@A.test:80/other", true),
        (breaker(), "http://a.test:81/", false),
        (breaker(), "https://a.test/", false),
        (breaker(), "http://b.test/", false),
        (breaker().dependency("billing"), "http://b.test/", true),
        (by_tenant.clone(), "http://b.test/?acme", true),
        (by_tenant, "http://a.test/?other", false),
    ] {
        breaker.handle().reset();
        let client = breaker.layer(Upstream::new([500, 200]));
        status(&client, get("http://a.test/?acme")).await;
        assert_eq!(
            call(&client, get(second)).await.is_err(),
            shares_the_circuit,
            "{second}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_hosts_neither_grows_the_map_nor_evicts_an_open_circuit() {
    let breaker = CircuitBreakerLayer::new()
        .consecutive_failures(1)
        .open_for(secs(600));
    let client = breaker.layer(Upstream::new([500, 200]).counts_only());
    status(&client, get(URL)).await;
    for host in 0..HOSTS {
        assert_eq!(
            status(&client, get(format!("http://host-{host}.test/"))).await,
            200
        );
    }
    assert!(breaker.handle().circuits().len() < HOSTS / 2);
    assert_eq!(
        call(&client, get(URL)).await.unwrap_err().kind(),
        ErrorKind::CircuitOpen
    );
}

const HOSTS: usize = 40_000;
