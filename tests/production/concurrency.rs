use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{ConcurrencyLimitLayer, ErrorKind, RateLimitLayer, ResilienceLayer};

use crate::support::{URL, get, ms, secs, text};

#[tokio::test(start_paused = true)]
async fn callers_past_the_limit_wait_in_order() {
    let upstream = Upstream::new([Reply::ok().delay(secs(1))]);
    let client = ConcurrencyLimitLayer::new(2).layer(upstream.clone());
    let start = Instant::now();
    join_all((0..5).map(|n| client.clone().oneshot(get(format!("{URL}{n}"))))).await;
    let seen: Vec<_> = upstream
        .requests()
        .iter()
        .map(|r| format!("{} at {}", r.uri.path(), (r.at - start).as_secs()))
        .collect();
    assert_eq!(
        seen,
        ["/0 at 0", "/1 at 0", "/2 at 1", "/3 at 1", "/4 at 2"]
    );
}

#[tokio::test(start_paused = true)]
async fn the_slot_is_held_until_the_body_ends_breaks_or_is_dropped() {
    let upstream = Upstream::new([Reply::ok().body("a").pause(secs(1)).body("b")]);
    let client = ConcurrencyLimitLayer::new(1)
        .fail_fast()
        .layer(upstream.clone());
    let call = || client.clone().oneshot(get(URL));

    let streaming = call().await.unwrap();
    let error = call().await.unwrap_err();
    assert_eq!(
        (
            error.kind(),
            error.attempts(),
            error.may_have_been_processed()
        ),
        (ErrorKind::Overloaded, 0, false)
    );
    assert_eq!(text(streaming).await, "ab");

    drop(call().await.unwrap());

    upstream.set_script([Reply::ok().body("a").then_cut_off()]);
    let mut broken = call().await.unwrap();
    assert!(
        http_body_util::BodyExt::collect(broken.body_mut())
            .await
            .is_err()
    );
    assert!(call().await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn the_queue_and_the_wait_are_bounded() {
    let client = ConcurrencyLimitLayer::new(1)
        .max_queue(1)
        .max_wait(secs(2))
        .layer(Upstream::new([Reply::hang()]));
    let _holder = tokio::spawn(client.clone().oneshot(get(URL)));
    let waiter = tokio::spawn(client.clone().oneshot(get(URL)));
    let start = Instant::now();
    sleep(ms(1)).await;

    let turned_away = client.oneshot(get(URL)).await.unwrap_err();
    assert_eq!(
        turned_away.to_string(),
        "the concurrency limit's queue is full"
    );
    assert_eq!(start.elapsed(), ms(1));
    assert_eq!(
        waiter.await.unwrap().unwrap_err().kind(),
        ErrorKind::Overloaded
    );
    assert_eq!(start.elapsed(), secs(2));
}

#[tokio::test(start_paused = true)]
async fn cancelled_calls_free_their_slots_and_other_hosts_have_their_own() {
    let upstream = Upstream::from_fn(|request| {
        if request.uri.path() == "/hang" {
            Reply::hang()
        } else {
            Reply::ok()
        }
    });
    let client = ConcurrencyLimitLayer::new(1).layer(upstream);
    let hung = join_all(
        (0..3).map(|_| timeout(secs(1), client.clone().oneshot(get(format!("{URL}hang"))))),
    );
    let other = timeout(ms(1), client.clone().oneshot(get("http://other.test/")));
    let (hung, other) = tokio::join!(hung, other);
    assert!(hung.iter().all(Result::is_err) && other.is_ok());
    assert!(timeout(ms(1), client.oneshot(get(URL))).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_to_retry_holds_no_slot() {
    let upstream = Upstream::new([
        Reply::status(503).header("retry-after", "5").body("busy"),
        Reply::ok(),
    ]);
    let client = ResilienceLayer::new()
        .concurrency_limit(ConcurrencyLimitLayer::new(1).fail_fast())
        .layer(upstream);
    let retrying = tokio::spawn(client.clone().oneshot(get(URL)));
    sleep(secs(1)).await;
    assert_eq!(client.oneshot(get(URL)).await.unwrap().status(), 200);
    assert_eq!(retrying.await.unwrap().unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn queueing_for_a_slot_is_not_held_against_the_upstream() {
    let layer = ResilienceLayer::new()
        .attempt_timeout(secs(2))
        .concurrency_limit(ConcurrencyLimitLayer::new(1).max_wait(ms(4500)));
    let client = layer.layer(Upstream::new([Reply::ok().delay(secs(1))]));
    let results = join_all((0..50).map(|_| client.clone().oneshot(get(URL)))).await;
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 5);
    assert_eq!(layer.circuits().counts().failures, 0);
}

#[tokio::test(start_paused = true)]
async fn calls_released_together_still_keep_the_rate_and_a_pause() {
    let throttled = Reply::status(429)
        .header("retry-after", "10")
        .delay(secs(3));
    let upstream = Upstream::new([throttled.clone(), throttled, Reply::ok()]);
    let client = ResilienceLayer::new()
        .rate_limit(RateLimitLayer::per_second(2))
        .concurrency_limit(ConcurrencyLimitLayer::new(1))
        .layer(upstream.clone());
    let results = join_all((0..4).map(|_| client.clone().oneshot(get(URL)))).await;
    assert!(
        results
            .iter()
            .all(|result| result.as_ref().unwrap().status() == 200)
    );
    let gaps = upstream.gaps();
    // Each refusal takes 3 s, and then nothing is sent until a trial is due, 3 s later.
    assert!(
        gaps[..2].iter().all(|gap| *gap >= secs(6)) && gaps.iter().all(|gap| *gap >= ms(500)),
        "{gaps:?}"
    );
}
