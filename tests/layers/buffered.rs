//! Responses that go wrong after their head.

use http_body_util::BodyExt;
use tower::Layer;
use tower_steady::{
    ErrorKind, ResilienceLayer,
    StopReason::*,
    testing::{Reply, Upstream},
};

use crate::fixtures::*;

fn cut_off() -> Reply {
    Reply::ok()
        .header("content-length", "1000")
        .body(vec![b'a'; 100])
        .then_cut_off()
}

fn whole() -> Reply {
    Reply::ok().body(vec![b'b'; 1000])
}

#[tokio::test]
async fn buffered_mode_retries_a_broken_body() {
    for broken in [cut_off(), Reply::ok().body("a").then_malformed()] {
        for client in clients() {
            let server = Upstream::new([broken.clone(), whole()])
                .serve()
                .await
                .unwrap();
            let client = quick_retry().buffer_responses(4096).layer(client);
            let response = call(&client, get(server.url("/"))).await.unwrap();
            assert_eq!(text(response).await, "b".repeat(1000));
        }
    }
}

#[tokio::test]
async fn streaming_mode_yields_a_body_error_and_never_joins_two_responses() {
    for client in clients() {
        let server = Upstream::new([cut_off(), whole()]).serve().await.unwrap();
        let response = call(&quick_retry().layer(client), get(server.url("/")))
            .await
            .unwrap();
        assert_eq!(
            response.into_body().collect().await.unwrap_err().kind(),
            ErrorKind::Body
        );
        assert_eq!(server.request_count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn buffered_mode_retries_a_body_that_goes_silent() {
    let upstream = Upstream::new([Reply::ok().body("a").then_stall(), whole()]);
    let layer = ResilienceLayer::new()
        .idle_timeout(secs(1))
        .retry(quick_retry().buffer_responses(4096));
    assert_eq!(
        text(
            call(&layer.layer(upstream.clone()), get(URL))
                .await
                .unwrap()
        )
        .await
        .len(),
        1000
    );
    assert_eq!(upstream.gaps(), [ms(1010)]);
}

#[tokio::test(start_paused = true)]
async fn a_broken_answer_to_a_write_is_not_retried_and_stays_broken() {
    let client = quick_retry()
        .buffer_responses(4096)
        .layer(Upstream::new([cut_off(), whole()]));
    let response = call(&client, post(URL, "order")).await.unwrap();
    assert_eq!(ending(&response), (1, NotSafeToRepeat));
    assert!(response.into_body().collect().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_body_that_fails_the_check_is_retried_and_the_last_one_is_returned() {
    let layer = quick_retry().check_responses(4096, |_, body| {
        serde_json::from_slice::<serde_json::Value>(body).is_ok()
    });
    let (half, good) = (
        Reply::ok().body("{\"id\":"),
        Reply::ok().body("{\"id\":").body("1}"),
    );

    let response = call(
        &layer.layer(Upstream::new([half.clone(), Reply::ok(), good])),
        get(URL),
    )
    .await
    .unwrap();
    assert_eq!(ending(&response), (3, Succeeded));
    assert_eq!(text(response).await, "{\"id\":1}");

    let response = call(&layer.layer(Upstream::new([half])), get(URL))
        .await
        .unwrap();
    assert_eq!(ending(&response), (4, RetriesExhausted));
    assert_eq!(text(response).await, "{\"id\":");
}

#[tokio::test(start_paused = true)]
async fn long_bodies_and_event_streams_are_passed_on_as_streams() {
    let layer = quick_retry().check_responses(2, |_, _| false);
    let events = trickle(10, secs(1)).header("content-type", "text/event-stream");
    for (reply, head_after) in [(trickle(10, secs(1)), secs(3)), (events, secs(0))] {
        let (response, took) = timed(call(&layer.layer(Upstream::new([reply])), get(URL))).await;
        assert_eq!((ending(&response), took), ((1, Succeeded), head_after));
        assert_eq!(text(response.unwrap()).await, "..........");
    }
}
