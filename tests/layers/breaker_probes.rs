//! How an open circuit finds out that the upstream is back.

use std::time::Duration;

use futures_util::{FutureExt, future::join_all};
use tokio::time::sleep;
use tower::Layer;
use tower_steady::{
    CircuitBreakerLayer,
    CircuitState::*,
    ErrorKind,
    circuit_breaker::CircuitBreaker,
    testing::{Reply, Upstream, seed_jitter},
};

use crate::fixtures::*;

const OPEN: Duration = secs(10);

fn breaker() -> CircuitBreakerLayer {
    CircuitBreakerLayer::new()
        .consecutive_failures(1)
        .open_for(OPEN)
}

fn answering(breaker: &CircuitBreakerLayer, reply: impl Into<Reply>) -> CircuitBreaker<Upstream> {
    breaker.layer(Upstream::new([reply]))
}

async fn half_open() -> CircuitBreakerLayer {
    let breaker = breaker();
    status(&answering(&breaker, 500), get(URL)).await;
    sleep(OPEN).await;
    breaker
}

async fn assert_recovers(breaker: &CircuitBreakerLayer) {
    assert_eq!(breaker.handle().state(), HalfOpen);
    assert_eq!(status(&answering(breaker, 200), get(URL)).await, 200);
    assert_eq!(breaker.handle().state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn five_failures_open_for_30_s_three_probes_and_two_successes() {
    let breaker = CircuitBreakerLayer::new()
        .consecutive_failures(5)
        .open_for(secs(30))
        .probes(3)
        .close_after(2);
    for _ in 0..5 {
        assert_eq!(status(&answering(&breaker, 500), get(URL)).await, 500);
    }
    sleep(secs(29)).await;
    let error = call(&answering(&breaker, 200), get(URL)).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.retry_after()),
        (ErrorKind::CircuitOpen, Some(secs(1)))
    );
    assert_eq!(
        (error.attempts(), error.may_have_been_processed()),
        (0, false)
    );

    sleep(secs(1)).await;
    let upstream = Upstream::new([1, 2, 3].map(|delay| Reply::ok().delay(secs(delay))));
    for _ in 0..10 {
        tokio::spawn(call(&breaker.layer(upstream.clone()), get(URL)));
    }
    sleep(ms(1500)).await;
    assert_eq!(
        (upstream.request_count(), breaker.handle().state()),
        (3, HalfOpen)
    );
    sleep(secs(1)).await;
    assert_eq!(breaker.handle().state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_crowd_sends_one_probe() {
    let upstream = Upstream::new([Reply::ok().delay(secs(1))]);
    let client = half_open().await.layer(upstream.clone());
    let outcomes = join_all((0..50).map(|_| call(&client, get(URL)))).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1);
    assert_eq!(upstream.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_probe_frees_its_slot() {
    let breaker = half_open().await;
    assert!(
        call(&answering(&breaker, Reply::hang()), get(URL))
            .now_or_never()
            .is_none()
    );
    assert_recovers(&breaker).await;
}

#[tokio::test(start_paused = true)]
async fn a_neutral_probe_frees_its_slot() {
    let breaker = half_open().await;
    assert_eq!(status(&answering(&breaker, 429), get(URL)).await, 429);
    let failing_source = upload(URL, Reply::ok().then_cut_off()).await;
    let timed_client =
        breaker.layer(tower_steady::TimeoutLayer::default().layer(Upstream::new([200])));
    assert_eq!(
        call(&timed_client, failing_source)
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::Request
    );
    assert_recovers(&breaker).await;
}

#[tokio::test(start_paused = true)]
async fn a_hung_probe_expires() {
    let breaker = breaker().probe_timeout(secs(2));
    status(&answering(&breaker, 500), get(URL)).await;
    sleep(OPEN).await;
    tokio::spawn(call(&answering(&breaker, Reply::hang()), get(URL)));
    sleep(secs(1)).await;
    assert!(call(&answering(&breaker, 200), get(URL)).await.is_err());
    sleep(secs(1)).await;
    assert_recovers(&breaker).await;
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_panics_frees_its_slot() {
    let breaker = half_open().await;
    let client = breaker.layer(Upstream::from_fn(|_| panic!("the probe panics")));
    assert!(
        tokio::spawn(call(&client, get(URL)))
            .await
            .unwrap_err()
            .is_panic()
    );
    assert_recovers(&breaker).await;
}

#[tokio::test(start_paused = true)]
async fn a_404_shows_that_the_server_is_alive() {
    let breaker = half_open().await;
    status(&answering(&breaker, 404), get(URL)).await;
    assert_eq!(breaker.handle().state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_long_probe_stream_does_not_block_recovery() {
    let breaker = half_open().await;
    let stream = call(&answering(&breaker, trickle(90, secs(1))), get(URL))
        .await
        .unwrap();
    tokio::spawn(text(stream));
    sleep(secs(5)).await;
    assert_eq!(breaker.handle().state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_result_from_an_earlier_state_is_ignored() {
    for (late, arrives_after, state) in [
        (200, secs(5), Open),
        (200, secs(15), HalfOpen),
        (500, secs(15), HalfOpen),
    ] {
        let breaker = breaker();
        let held = tokio::spawn(call(
            &answering(&breaker, Reply::status(late).delay(arrives_after)),
            get(URL),
        ));
        sleep(ms(1)).await;
        status(&answering(&breaker, 500), get(URL)).await;
        sleep(arrives_after - secs(1)).await;
        assert_eq!(breaker.handle().state(), state);
        held.await.unwrap().unwrap();
        assert_eq!(breaker.handle().state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn the_open_period_grows_with_jitter_and_starts_over_after_recovery() {
    seed_jitter(1);
    let breaker = breaker().open_for_growing(secs(4), secs(20));
    let down = answering(&breaker, 500);
    for _ in 0..2 {
        for longest in [4, 8, 16, 20, 20].map(secs) {
            status(&down, get(URL)).await;
            let period = call(&down, get(URL))
                .await
                .unwrap_err()
                .retry_after()
                .unwrap();
            assert!(
                (longest * 3 / 4..longest).contains(&period),
                "{period:?} of {longest:?}"
            );
            sleep(period).await;
        }
        assert_recovers(&breaker).await;
    }
}
