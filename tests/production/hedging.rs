use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::Request;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{
    Body, Budget, ConcurrencyLimitLayer, Error, HedgeLayer, IdempotencyKeyLayer, ReportExt,
    RequestPolicy, ResilienceLayer,
};

use crate::support::{URL, clients, get, ms, post, secs, text};

fn hedge() -> HedgeLayer {
    HedgeLayer::after(ms(100))
}

fn slow(body: &'static str) -> Reply {
    Reply::ok().body(body).delay(secs(1))
}

#[tokio::test(start_paused = true)]
async fn hedging_cuts_the_tail_for_few_extra_requests() {
    const CALLS: usize = 10_000;
    // The last case has a spread of ordinary latencies, so the percentile itself is hedged too.
    for (seed, gap, usual, layer) in [
        (1, 5, 10..=10, HedgeLayer::new()),
        (2, 50, 10..=10, HedgeLayer::after(ms(25))),
        (3, 1, 5..=15, HedgeLayer::new()),
    ] {
        let mut random = SmallRng::seed_from_u64(seed);
        let upstream = Upstream::from_fn(move |_| {
            Reply::ok().delay(ms(if random.random_bool(0.02) {
                1000
            } else {
                random.random_range(usual.clone())
            }))
        });
        let client = ResilienceLayer::new().hedge(layer).layer(upstream.clone());
        let mut calls = Vec::new();
        for _ in 0..CALLS {
            let (call, start) = (client.clone().oneshot(get(URL)), Instant::now());
            calls.push(tokio::spawn(async move {
                call.await.map(|_| start.elapsed()).unwrap()
            }));
            sleep(ms(gap)).await;
        }
        let mut latencies: Vec<Duration> = join_all(calls)
            .await
            .into_iter()
            .map(Result::unwrap)
            .collect();
        latencies.sort_unstable();
        let (p99, extra) = (
            latencies[CALLS * 99 / 100],
            upstream.request_count() - CALLS,
        );
        println!("p99 {p99:?}, {extra} hedges");
        assert!(p99 <= ms(50) && extra <= CALLS / 20);
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_good_answer_wins_and_the_loser_is_cancelled() {
    let upstream = Upstream::new([
        Reply::hang(),
        Reply::ok().body("hedge"),
        Reply::ok(),
        Reply::ok(),
    ]);
    let limit = ConcurrencyLimitLayer::new(2).fail_fast();
    let client = ResilienceLayer::new()
        .hedge(hedge())
        .concurrency_limit(limit)
        .layer(upstream.clone());
    let start = Instant::now();
    let response = client.clone().oneshot(get(URL)).await.unwrap();
    assert_eq!(
        (start.elapsed(), response.report().attempts()),
        (ms(100), 2)
    );
    assert_eq!(text(response).await, "hedge");

    upstream.set_script([Reply::ok().delay(ms(10))]);
    let both_slots = join_all([client.clone().oneshot(get(URL)), client.oneshot(get(URL))]).await;
    assert!(both_slots.iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn a_quick_failure_does_not_beat_a_slow_success() {
    for script in [
        [slow("good"), Reply::status(503)],
        [slow("good"), Reply::reset()],
        [Reply::status(500).delay(ms(150)), slow("good")],
    ] {
        let response = hedge()
            .layer(Upstream::new(script))
            .oneshot(get(URL))
            .await
            .unwrap();
        assert_eq!(text(response).await, "good");
    }
}

#[tokio::test(start_paused = true)]
async fn a_keyed_conflict_is_not_a_win() {
    for conflict in [
        Reply::status(409),
        Reply::status(409).header("x-should-retry", "false"),
    ] {
        let upstream = Upstream::new([slow("charged"), conflict]);
        let client = ServiceBuilder::new()
            .layer(IdempotencyKeyLayer::new())
            .layer(hedge())
            .service(upstream.clone());
        assert_eq!(
            text(client.oneshot(post(URL, "pay")).await.unwrap()).await,
            "charged"
        );
        let requests = upstream.requests();
        assert_eq!(requests[0].headers, requests[1].headers);
        assert_eq!(requests[1].body, "pay");
    }
}

#[tokio::test(start_paused = true)]
async fn only_repeatable_requests_with_a_complete_body_are_hedged() {
    let trickle = stream::iter(["a", "b"]).then(|chunk| async move {
        sleep(ms(300)).await;
        Ok::<_, Error>(Frame::data(chunk.as_bytes()))
    });
    let requests = [
        Request::post(URL).body(Body::from("pay")),
        Request::get(URL)
            .extension(RequestPolicy::new().never_retry())
            .body(Body::empty()),
        Request::put(URL).body(Body::new(StreamBody::new(trickle))),
    ];
    for request in requests {
        let upstream = Upstream::new([slow("")]);
        hedge()
            .layer(upstream.clone())
            .oneshot(request.unwrap())
            .await
            .unwrap();
        assert_eq!(upstream.request_count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn the_budget_bounds_hedges_when_everything_is_slow() {
    let upstream = Upstream::new([slow("")]);
    let client = hedge()
        .budget(Budget::new(0.125, 2).per_second(0.0))
        .layer(upstream.clone());
    for _ in 0..80 {
        client.clone().oneshot(get(URL)).await.unwrap();
    }
    assert_eq!(upstream.request_count(), 80 + 2 + 9);
}

#[tokio::test(start_paused = true)]
async fn when_both_fail_the_retry_waits_for_the_longer_delay() {
    let named = Reply::status(503).header("retry-after", "5");
    let upstream = Upstream::new([Reply::status(500).delay(ms(200)), named, Reply::ok()]);
    let response = ResilienceLayer::new()
        .hedge(hedge())
        .layer(upstream.clone())
        .oneshot(get(URL))
        .await
        .unwrap();
    assert_eq!(
        (response.status().as_u16(), response.report().attempts()),
        (200, 3)
    );
    assert!(upstream.gaps()[1] >= secs(5));
}

#[tokio::test]
async fn a_hedge_replays_a_streamed_body_over_real_sockets() {
    for client in clients() {
        let upstream = Upstream::new([Reply::hang(), Reply::ok().body("hedge")]);
        let server = upstream.serve().await.unwrap();
        let chunks = stream::iter(
            ["a", "b"].map(|chunk| Ok::<_, Error>(Frame::data(bytes::Bytes::from(chunk)))),
        );
        let request = Request::put(server.url("/"))
            .body(BodyExt::boxed(StreamBody::new(chunks)))
            .unwrap();
        let response = HedgeLayer::after(secs(1))
            .layer(client)
            .oneshot(request)
            .await
            .unwrap();
        assert_eq!(text(response).await, "hedge");
        assert!(
            upstream
                .requests()
                .iter()
                .all(|request| request.body == "ab")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_is_not_answered_by_the_rejection_that_its_rival_caused() {
    let cases = [
        ("DELETE", 404, 204, 204),
        ("PUT", 412, 200, 200),
        ("PUT", 412, 503, 412),
        ("GET", 404, 200, 404),
    ];
    for (method, hedge_says, first_says, answer) in cases {
        let first = Reply::status(first_says).delay(secs(1));
        let client = hedge().layer(Upstream::new([first, Reply::status(hedge_says)]));
        let request = Request::builder().method(method).uri(URL);
        let response = client.oneshot(request.body(String::new()).unwrap()).await;
        assert_eq!(response.unwrap().status(), answer, "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_presets_replay_cap_holds_for_hedging_and_failover() {
    use tower_steady::{Failover, FallbackLayer, RetryLayer};

    for (cap, attempts) in [(3, 1), (4, 2)] {
        let upstream = Upstream::new([Reply::status(503).delay(secs(1)), Reply::ok()]);
        let client = ResilienceLayer::new()
            .retry(RetryLayer::new().replay_cap(cap))
            .hedge(hedge())
            .fallback(FallbackLayer::new().fail_over(Failover::to(upstream.clone())))
            .layer(upstream.clone());
        let chunks = ["ab", "cd"].map(|chunk| Ok::<_, Error>(Frame::data(chunk.as_bytes())));
        let request = Request::put(URL).body(Body::new(StreamBody::new(stream::iter(chunks))));
        client.oneshot(request.unwrap()).await.unwrap();
        assert_eq!(upstream.request_count(), attempts);
    }
}
