//! Nothing waits for ever, and progress is not cut.

use http::Request;
use http_body_util::BodyExt;
use tokio::time::sleep;
use tower::{Layer, service_fn};
use tower_steady::{
    Body, Deadline, Error, ErrorKind, Phase, RateLimitLayer, RequestPolicy, ResilienceLayer,
    StopReason, TimeoutLayer,
    testing::{Reply, Upstream},
};

use crate::fixtures::*;

/// The phase in which a call times out, body included, and the seconds that it takes to.
async fn expiry(layer: TimeoutLayer, reply: Reply, request: Request<Body>) -> (Phase, u64) {
    let client = layer.layer(Upstream::new([reply]));
    let (outcome, took) = timed(async { call(&client, request).await?.collect().await }).await;
    let error: Error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert!(error.to_string().contains("timed out"));
    (error.phase().unwrap(), took.as_secs())
}

fn plain() -> Request<Body> {
    get(URL).map(Body::from)
}

fn goes_silent() -> Reply {
    Reply::ok().body("one").then_stall()
}

#[tokio::test(start_paused = true)]
async fn each_phase_has_its_own_limit_and_is_named() {
    let layer = || {
        TimeoutLayer::new(secs(1))
            .idle_timeout(secs(2))
            .upload_stall_timeout(secs(3))
            .deadline(secs(9))
    };
    assert_eq!(
        expiry(layer(), Reply::hang(), plain()).await,
        (Phase::Attempt, 1)
    );
    assert_eq!(
        expiry(layer(), goes_silent(), plain()).await,
        (Phase::Idle, 2)
    );
    assert_eq!(
        expiry(layer(), Reply::ok(), upload(URL, goes_silent()).await).await,
        (Phase::Upload, 3)
    );
    assert_eq!(
        expiry(layer(), trickle(99, secs(1)), plain()).await,
        (Phase::Deadline, 9)
    );
    assert_eq!(
        expiry(
            layer(),
            Reply::ok(),
            upload(URL, trickle(99, secs(1))).await
        )
        .await,
        (Phase::Deadline, 9)
    );
}

#[tokio::test(start_paused = true)]
async fn each_phase_is_bounded_by_default() {
    let layer = TimeoutLayer::default;
    assert_eq!(
        expiry(layer(), Reply::hang(), plain()).await,
        (Phase::Attempt, 30)
    );
    assert_eq!(
        expiry(layer(), goes_silent(), plain()).await,
        (Phase::Idle, 60)
    );
    assert_eq!(
        expiry(layer(), Reply::ok(), upload(URL, goes_silent()).await).await,
        (Phase::Upload, 60)
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_can_set_its_own_limits() {
    let policy = RequestPolicy::new()
        .attempt_timeout(secs(70))
        .idle_timeout(secs(2))
        .upload_stall_timeout(secs(3));
    let layer = || TimeoutLayer::new(secs(10));
    assert_eq!(
        expiry(layer(), Reply::hang(), with(plain(), policy)).await,
        (Phase::Attempt, 70)
    );
    assert_eq!(
        expiry(layer(), goes_silent(), with(plain(), policy)).await,
        (Phase::Idle, 2)
    );
    let stalled = with(upload(URL, goes_silent()).await, policy);
    assert_eq!(
        expiry(layer(), Reply::ok(), stalled).await,
        (Phase::Upload, 3)
    );
}

#[tokio::test(start_paused = true)]
async fn the_attempt_clock_starts_when_a_streamed_upload_ends() {
    let request = upload(URL, trickle(20, secs(1))).await;
    assert_eq!(
        expiry(TimeoutLayer::new(secs(2)), Reply::hang(), request).await,
        (Phase::Attempt, 22)
    );
}

#[tokio::test(start_paused = true)]
async fn only_the_default_attempt_limit_allows_for_a_large_body() {
    let large = || post(URL, vec![0; 6400 * 1024]).map(Body::from);
    assert_eq!(
        expiry(TimeoutLayer::default(), Reply::hang(), large()).await,
        (Phase::Attempt, 130)
    );
    assert_eq!(
        expiry(TimeoutLayer::new(secs(30)), Reply::hang(), large()).await,
        (Phase::Attempt, 30)
    );
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_the_server_stops_reading_is_a_stall() {
    let inner = service_fn(|mut request: Request<Body>| async move {
        request.frame().await;
        call(&Upstream::new([Reply::hang().early()]), request).await
    });
    let client = TimeoutLayer::new(secs(9))
        .upload_stall_timeout(secs(3))
        .layer(inner);
    let (outcome, took) = timed(call(&client, upload(URL, trickle(9, secs(1))).await)).await;
    assert_eq!(
        (outcome.unwrap_err().phase(), took),
        (Some(Phase::Upload), secs(4))
    );
}

#[tokio::test(start_paused = true)]
async fn a_healthy_stream_outlasts_the_attempt_timeout() {
    let layer = ResilienceLayer::new()
        .attempt_timeout(secs(30))
        .idle_timeout(secs(10));
    let response = call(
        &layer.layer(Upstream::new([trickle(90, secs(1))])),
        get(URL),
    )
    .await;
    assert_eq!(text(response.unwrap()).await.len(), 90);
}

#[tokio::test(start_paused = true)]
async fn idle_time_counts_only_while_the_reader_waits_for_the_body() {
    let respond = |reply| {
        let layer = ResilienceLayer::new().idle_timeout(secs(1));
        call(&layer.layer(Upstream::new([reply])), get(URL))
    };
    let pings = respond(trickle(10, ms(500))).await.unwrap();
    assert_eq!(text(pings).await.len(), 10);

    let mut slow_reader = respond(trickle(3, ms(900))).await.unwrap();
    sleep(secs(5)).await;
    slow_reader.frame().await.unwrap().unwrap();
    sleep(secs(5)).await;
    assert_eq!(text(slow_reader).await, "..");

    let slow_head = respond(trickle(1, ms(900)).delay(secs(5))).await.unwrap();
    assert_eq!(text(slow_head).await, ".");
}

#[tokio::test(start_paused = true)]
async fn the_deadline_covers_all_attempts_and_waits() {
    let layer = ResilienceLayer::new()
        .retry(quick_retry())
        .attempt_timeout(secs(2))
        .deadline(secs(5));
    let (outcome, took) = timed(call(&layer.layer(Upstream::new([Reply::hang()])), get(URL))).await;
    assert_eq!(
        (ending(&outcome), took),
        ((3, StopReason::Deadline), secs(5))
    );
    assert_eq!(outcome.unwrap_err().phase(), Some(Phase::Deadline));
}

#[tokio::test(start_paused = true)]
async fn the_earlier_of_two_deadlines_holds() {
    for (of_layer, of_request) in [(2, 5), (5, 2)] {
        let request = with(plain(), Deadline::after(secs(of_request)));
        assert_eq!(
            expiry(
                TimeoutLayer::whole_call(secs(of_layer)),
                Reply::hang(),
                request
            )
            .await,
            (Phase::Deadline, 2)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn one_deadline_bounds_a_whole_workflow() {
    let upstream = Upstream::new([Reply::ok().delay(secs(2))]);
    let client = ResilienceLayer::new().layer(upstream.clone());
    let deadline = Deadline::after(secs(3));
    let step = || call(&client, with(post(URL, "step"), deadline));

    step().await.unwrap();
    let (second, took) = timed(step()).await;
    assert_eq!(
        (second.unwrap_err().phase(), took),
        (Some(Phase::Deadline), secs(1))
    );

    let third = step().await.unwrap_err();
    assert_eq!(
        (third.phase(), ending(&third)),
        (Some(Phase::Deadline), (0, StopReason::Deadline))
    );
    assert!(!third.may_have_been_processed());
    assert_eq!(upstream.request_count(), 2);
}

#[tokio::test(start_paused = true)]
async fn time_in_the_limiters_queue_is_not_attempt_time() {
    let layer = ResilienceLayer::new()
        .attempt_timeout(secs(1))
        .rate_limit(RateLimitLayer::per_minute(2));
    let client = layer.layer(Upstream::new([Reply::ok().delay(ms(900))]));
    status(&client, get(URL)).await;
    assert_eq!(
        ending(&call(&client, get(URL)).await),
        (1, StopReason::Succeeded)
    );
}
