//! The LLM preset, with answers that are not streamed.

use tokio::time::Instant;
use tower::{Layer, ServiceExt};
use tower_steady::classify::{ResponseView, Verdict};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{CircuitState, ResilienceLayer};

use crate::support::{URL, clients, ms, post, secs, text};

pub const OUT_OF_CREDIT: &str = r#"{"error":{"message":"You exceeded your current quota.","type":"insufficient_quota","param":null,"code":"insufficient_quota"}}"#;
const TOO_LARGE: &str = r#"{"error":{"message":"Request too large for this model on tokens per min (TPM)","type":"tokens","code":"rate_limit_exceeded"}}"#;
const BAD_KEY: &str =
    r#"{"type":"error","error":{"type":"authentication_error","message":"invalid x-api-key"}}"#;
const THROTTLED: &str =
    r#"{"error":{"message":"This is not insufficient_quota.","code":"rate_limit_exceeded"}}"#;

#[tokio::test]
async fn hopeless_refusals_come_back_at_once_and_whole() {
    for (status, body) in [(429, OUT_OF_CREDIT), (429, TOO_LARGE), (401, BAD_KEY)] {
        for client in clients() {
            let (start, end) = body.split_at(40);
            let refusal = Reply::status(status)
                .header("retry-after", "100")
                .body(start)
                .pause(ms(5))
                .body(end);
            let server = Upstream::new([refusal]).serve().await.unwrap();
            let client = ResilienceLayer::llm().deadline(secs(90)).layer(client);
            // No pause is started either, so the next caller also learns the real reason.
            for calls in 1..=3 {
                let response = client
                    .clone()
                    .oneshot(post(server.url("/v1/chat/completions"), "{}"))
                    .await
                    .unwrap();
                assert_eq!(response.status(), status);
                assert_eq!(
                    (text(response).await.as_str(), server.request_count()),
                    (body, calls)
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_is_repeated_after_any_passing_fault() {
    let stalled = Reply::status(429).body("{").then_stall();
    for fault in [
        529.into(),
        500.into(),
        Reply::status(429).body(THROTTLED),
        stalled,
        Reply::lose_answer(),
        Reply::hang(),
    ] {
        let upstream = Upstream::new([fault, Reply::ok().body("hello")]);
        let response = ResilienceLayer::llm()
            .layer(upstream.clone())
            .oneshot(post(URL, "prompt"))
            .await
            .unwrap();
        assert_eq!(text(response).await, "hello");
        assert_eq!(
            upstream
                .requests()
                .iter()
                .map(|request| &request.body)
                .collect::<Vec<_>>(),
            ["prompt"; 2]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_may_take_minutes() {
    let upstream = Upstream::new([Reply::ok().delay(secs(9 * 60)).body("at last")]);
    let response = ResilienceLayer::llm()
        .layer(upstream.clone())
        .oneshot(post(URL, "{}"))
        .await
        .unwrap();
    assert_eq!(
        (text(response).await.as_str(), upstream.request_count()),
        ("at last", 1)
    );
}

#[tokio::test(start_paused = true)]
async fn constant_overload_opens_the_circuit() {
    let (layer, upstream) = (ResilienceLayer::llm(), Upstream::new([529]));
    let client = layer.layer(upstream.clone());
    for _ in 0..30 {
        tokio::spawn(client.clone().oneshot(post(URL, "{}")));
    }
    tokio::time::sleep(ms(300)).await;
    assert_eq!(layer.circuits().state(), CircuitState::Open);
    assert_eq!(upstream.request_count(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_users_classifier_sees_the_start_of_an_error_body_within_limits() {
    let layer = ResilienceLayer::new().classify_response(|response: &ResponseView<'_>, verdict| {
        if response.body_start().starts_with(b"plan expired") {
            Verdict::permanent()
        } else {
            verdict
        }
    });
    let padding = " ".repeat(10_000);
    let long = (0..100).fold(Reply::status(429).body("plan expired"), |reply, _| {
        reply.body(padding.clone())
    });
    let slow = Reply::status(429)
        .body("plan expired")
        .pause(secs(20))
        .body(".");
    for (refusal, length) in [(long, 1_000_012), (slow, 13)] {
        let (upstream, started) = (Upstream::new([refusal, Reply::ok()]), Instant::now());
        let response = layer
            .layer(upstream.clone())
            .oneshot(post(URL, "{}"))
            .await
            .unwrap();
        assert!(started.elapsed() <= secs(1));
        assert_eq!(
            (text(response).await.len(), upstream.request_count()),
            (length, 1)
        );
    }
}
