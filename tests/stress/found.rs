//! Rare cases from the simulation, each in its smallest form.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use http::Response;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{
    Body, ConcurrencyLimitLayer, FallbackLayer, HedgeLayer, RateLimitLayer, ReportExt,
    ResilienceLayer, RetryLayer, TimeoutLayer,
};

use crate::support::{URL, get, ms, post, secs};

fn come_back_in_five_seconds() -> Reply {
    Reply::status(503).header("retry-after", "5").delay(ms(200))
}

#[tokio::test(start_paused = true)]
async fn a_queued_hedge_obeys_the_delay_that_its_rival_was_given() {
    let upstream = Upstream::new([come_back_in_five_seconds(), Reply::ok()]);
    let client = ResilienceLayer::new()
        .hedge(HedgeLayer::after(ms(100)))
        .concurrency_limit(ConcurrencyLimitLayer::new(1))
        .layer(upstream.clone());
    let response = client.oneshot(get(URL)).await.unwrap();
    assert_eq!(response.report().attempts(), 2);
    assert!(upstream.gaps()[0] >= secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_queued_attempt_obeys_the_delay_that_its_hedge_was_given() {
    let upstream = Upstream::new([Reply::ok(), come_back_in_five_seconds()]);
    // The second call queues behind the first, and its hedge overtakes it with another key.
    let turn = AtomicU32::new(0);
    let client = ServiceBuilder::new()
        .layer(HedgeLayer::after(ms(100)))
        .layer(RateLimitLayer::per_second(1).key_by(move |_| turn.fetch_add(1, Relaxed) / 2))
        .service(upstream.clone());
    for status in [200, 503] {
        let response = client.clone().oneshot(get(URL)).await.unwrap();
        assert_eq!(response.status(), status);
    }
    assert_eq!(upstream.gaps(), [ms(100)]);
}

#[tokio::test(start_paused = true)]
async fn a_separate_retry_layer_obeys_the_delay_that_either_rival_was_given() {
    let lost = Reply::reset().delay(ms(300));
    let upstream = Upstream::new([come_back_in_five_seconds(), lost, Reply::ok()]);
    let client = ServiceBuilder::new()
        .layer(RetryLayer::new())
        .layer(HedgeLayer::after(ms(100)))
        .service(upstream.clone());
    assert_eq!(client.oneshot(get(URL)).await.unwrap().status(), 200);
    assert!(upstream.gaps()[1] >= secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_layer_above_a_fallback_does_not_take_its_response_for_the_servers() {
    for (reply, processed) in [(Reply::refuse(), false), (Reply::lose_answer(), true)] {
        let client = ServiceBuilder::new()
            .layer(TimeoutLayer::whole_call(secs(5)))
            .layer(FallbackLayer::new().respond_with(|_| Some(Response::new(Body::empty()))))
            .service(Upstream::new([reply]));
        let response = client.oneshot(post(URL, "pay")).await.unwrap();
        assert_eq!(response.report().may_have_been_processed(), processed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_turn_comes_at_its_deadline_leaves_the_token() {
    let client = ResilienceLayer::new()
        .deadline(ms(100))
        .rate_limit(RateLimitLayer::per_second(10))
        .layer(Upstream::new([200]));
    let mut served = Vec::new();
    for _ in 0..3 {
        served.push(client.clone().oneshot(get(URL)).await.is_ok());
    }
    assert_eq!(served, [true, false, true]);
}
