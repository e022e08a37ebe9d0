//! The rate that the user sets.

use std::collections::VecDeque;

use bytes::Bytes;
use futures_util::future::join_all;
use http::Request;
use http_body_util::Full;
use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_steady::{
    Cost, Deadline, ErrorKind, Rate, RateLimitLayer, ResilienceLayer,
    testing::{Reply, Upstream},
};

use crate::fixtures::*;

/// When each of the requests, all made at once, is let through, in milliseconds.
async fn admissions(
    layer: RateLimitLayer,
    requests: impl IntoIterator<Item = Request<Full<Bytes>>>,
) -> Vec<u128> {
    let client = layer.layer(Upstream::new([200]));
    let calls = requests
        .into_iter()
        .map(|request| timed(status(&client, request)));
    join_all(calls)
        .await
        .iter()
        .map(|(_, took)| took.as_millis())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn calls_are_spaced_evenly_after_the_burst() {
    let four = || [URL; 4].map(get);
    assert_eq!(
        admissions(RateLimitLayer::per_second(4), four()).await,
        [0, 250, 500, 750]
    );
    assert_eq!(
        admissions(RateLimitLayer::per_minute(30).burst(3), four()).await,
        [0, 0, 0, 2000]
    );
    assert_eq!(
        admissions(RateLimitLayer::new(2, secs(8)).burst(2), four()).await,
        [0, 0, 4000, 8000]
    );
    let both = RateLimitLayer::per_second(4).and(Rate::per_minute(60).burst(2));
    assert_eq!(admissions(both, four()).await, [0, 250, 1000, 2000]);
}

#[tokio::test(start_paused = true)]
async fn the_allowance_is_per_dependency_per_key_or_shared() {
    let requests = || ["http://a.test/x", "http://b.test/x", "http://b.test/y"].map(get);
    let layer = || RateLimitLayer::per_second(1);
    assert_eq!(admissions(layer(), requests()).await, [0, 0, 1000]);
    assert_eq!(
        admissions(
            layer().key_by(|head| head.uri.path().to_owned()),
            requests()
        )
        .await,
        [0, 1000, 0]
    );
    assert_eq!(
        admissions(layer().unkeyed(), requests()).await,
        [0, 1000, 2000]
    );
}

#[tokio::test(start_paused = true)]
async fn clones_and_repeated_layer_calls_share_one_allowance() {
    for url in [URL, "/no-host"] {
        let upstream = Upstream::new([200]);
        let layer = ResilienceLayer::new().rate_limit(RateLimitLayer::per_second(5));
        let clients: Vec<_> = (0..50)
            .map(|_| layer.clone().layer(upstream.clone()))
            .collect();
        join_all(
            clients
                .iter()
                .chain(&clients)
                .map(|client| status(client, get(url))),
        )
        .await;
        assert_eq!(upstream.gaps(), [ms(200); 99]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_queue_of_200_never_exceeds_a_strict_quota() {
    let mut last_minute = VecDeque::<Instant>::new();
    let upstream = Upstream::from_fn(move |request| {
        last_minute.retain(|earlier| request.at - *earlier < secs(60));
        last_minute.push_back(request.at);
        Reply::status(if last_minute.len() > 60 { 429 } else { 200 })
    });
    let client = RateLimitLayer::per_minute(60).layer(upstream);
    assert_eq!(
        join_all((0..200).map(|_| status(&client, get(URL)))).await,
        [200; 200]
    );
}

#[tokio::test(start_paused = true)]
async fn waiters_keep_their_order_and_cancelled_ones_use_no_slot() {
    let upstream = Upstream::new([200]);
    let client = RateLimitLayer::per_second(1).layer(upstream.clone());
    let callers: Vec<_> = (0..6)
        .map(|caller| tokio::spawn(call(&client, post(URL, caller.to_string()))))
        .collect();
    sleep(ms(500)).await;
    callers[1].abort();
    callers[3].abort();

    let (hurried, took) = timed(call(&client, with(get(URL), Deadline::after(ms(100))))).await;
    assert_eq!(
        (hurried.unwrap_err().kind(), took),
        (ErrorKind::RateLimited, secs(0))
    );
    join_all(callers).await;
    let order: Vec<_> = upstream
        .requests()
        .into_iter()
        .map(|request| request.body)
        .collect();
    assert_eq!(order, ["0", "2", "4", "5"]);
    assert_eq!(upstream.gaps(), [secs(1); 3]);
}

#[tokio::test(start_paused = true)]
async fn failing_fast_names_the_time_to_come_back() {
    let client = RateLimitLayer::per_second(2)
        .fail_fast()
        .layer(Upstream::new([200]));
    status(&client, get(URL)).await;
    let error = call(&client, get(URL)).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.retry_after()),
        (ErrorKind::RateLimited, Some(ms(500)))
    );
    assert_eq!(
        (error.attempts(), error.may_have_been_processed()),
        (0, false)
    );
    sleep(ms(500)).await;
    assert_eq!(status(&client, get(URL)).await, 200);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_and_a_long_wait_are_refused_at_once() {
    for layer in [
        RateLimitLayer::per_second(1).max_queue(2),
        RateLimitLayer::per_second(1).max_wait(ms(2500)),
    ] {
        let client = layer.layer(Upstream::new([200]));
        let outcomes = join_all((0..4).map(|_| timed(call(&client, get(URL))))).await;
        let outcomes: Vec<_> = outcomes
            .iter()
            .map(|(outcome, took)| (outcome.is_ok(), took.as_secs()))
            .collect();
        assert_eq!(outcomes, [(true, 0), (true, 1), (true, 2), (false, 0)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_pays_its_cost() {
    let layer = || RateLimitLayer::per_second(4).burst(4);
    assert_eq!(
        admissions(
            layer(),
            [4, 2, 1].map(|cost| with(get(URL), Cost::new(cost)))
        )
        .await,
        [0, 500, 750]
    );
    assert_eq!(
        admissions(layer().cost_by(|_| 4), [URL; 2].map(get)).await,
        [0, 1000]
    );

    let error = call(
        &layer().layer(Upstream::new([200])),
        with(get(URL), Cost::new(5)),
    )
    .await
    .unwrap_err();
    assert_eq!(
        (error.kind(), error.retry_after()),
        (ErrorKind::RateLimited, None)
    );
    assert!(error.to_string().contains("costs more"));
}

#[tokio::test(start_paused = true)]
async fn every_attempt_pays_and_an_open_circuit_spends_nothing() {
    let upstream = Upstream::new([503, 503, 200]);
    let layer = ResilienceLayer::new()
        .retry(quick_retry())
        .rate_limit(RateLimitLayer::per_second(1));
    let client = layer.layer(upstream.clone());
    layer.circuits().force_open();
    assert!(call(&client, get(URL)).await.is_err());
    layer.circuits().reset();
    assert_eq!(timed(status(&client, get(URL))).await, (200, secs(2)));
}

#[tokio::test(start_paused = true)]
async fn a_new_rate_applies_to_callers_already_waiting() {
    let layer = RateLimitLayer::per_minute(1);
    let waiting = tokio::spawn(admissions(layer.clone(), [URL; 2].map(get)));
    sleep(ms(1)).await;
    layer.set_rates([Rate::per_second(1)]);
    assert!((1000..=1001).contains(&waiting.await.unwrap()[1]));
}

#[test]
#[should_panic(expected = "`rate` must be at least 1")]
fn a_rate_of_zero_is_refused_by_name() {
    _ = RateLimitLayer::per_second(0);
}

#[tokio::test(start_paused = true)]
async fn setting_a_burst_or_a_rate_on_a_clone_leaves_the_original_alone() {
    let template = RateLimitLayer::per_second(10);
    let bursty = template.clone().burst(3);
    let slow = template.clone().and(Rate::per_second(1));
    let three = || [(); 3].map(|()| get(URL));
    assert_eq!(admissions(template, three()).await, [0, 100, 200]);
    assert_eq!(admissions(bursty, three()).await, [0, 0, 0]);
    assert_eq!(admissions(slow, three()).await, [0, 1000, 2000]);
}

#[tokio::test(start_paused = true)]
async fn new_rates_in_another_order_grant_no_fresh_burst() {
    let (calls, tokens) = (Rate::per_minute(1), Rate::per_second(100).of("tokens"));
    let layer = RateLimitLayer::adaptive().and(calls.clone());
    assert_eq!(admissions(layer.clone(), [get(URL)]).await, [0]);
    layer.set_rates([tokens, Rate::per_second(5), calls]);
    assert_eq!(admissions(layer, [get(URL)]).await, [60_000]);
}
