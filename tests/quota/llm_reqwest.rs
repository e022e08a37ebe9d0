//! The LLM preset as reqwest middleware, over real connections.

use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use serde_json::json;
use tokio::time::timeout;
use tower_steady::testing::{Reply, Server, Upstream};
use tower_steady::{Error, ErrorKind, ResilienceLayer};

use crate::dialects::{DIALECTS, Dialect, stream};
use crate::llm::OUT_OF_CREDIT;
use crate::reqwest_wire::untrusting;
use crate::support::{ms, secs};

fn client(layer: ResilienceLayer) -> ClientWithMiddleware {
    ClientBuilder::new(untrusting().build().unwrap())
        .with(layer)
        .build()
}

async fn ask(
    client: &ClientWithMiddleware,
    server: &Server,
    key: &str,
) -> reqwest_middleware::Result<reqwest::Response> {
    let prompt = json!({ "model": "mock", "messages": [] });
    client
        .post(server.url("/v1/chat/completions"))
        .bearer_auth(key)
        .json(&prompt)
        .send()
        .await
}

/// The status and body that the caller gets, and how many requests it took.
async fn outcome(replies: impl IntoIterator<Item = Reply>) -> (u16, String, usize) {
    let server = Upstream::new(replies).serve().await.unwrap();
    let response = ask(&client(ResilienceLayer::llm()), &server, "key")
        .await
        .unwrap();
    (
        response.status().as_u16(),
        response.text().await.unwrap(),
        server.request_count(),
    )
}

#[tokio::test]
async fn throttling_and_overload_are_retried() {
    let replies = [
        Reply::status(429).header("retry-after-ms", "20"),
        Reply::status(529),
        Reply::ok().body("hello"),
    ];
    assert_eq!(outcome(replies).await, (200, "hello".into(), 3));
}

#[tokio::test]
async fn hopeless_refusals_come_back_at_once_and_whole() {
    for (status, body) in [(429, OUT_OF_CREDIT), (401, "bad key")] {
        assert_eq!(
            outcome([Reply::status(status).body(body)]).await,
            (status, body.into(), 1)
        );
    }
}

#[tokio::test]
async fn an_overload_event_is_retried_only_before_content() {
    for Dialect {
        preamble,
        content,
        overload,
    } in DIALECTS
    {
        let early = stream(preamble).pause(ms(5)).body(overload);
        let late = stream(preamble).body(content).pause(ms(5)).body(overload);
        assert_eq!(
            outcome([early, late]).await,
            (200, [preamble, content, overload].concat(), 2)
        );
    }
}

#[tokio::test]
async fn the_first_token_arrives_while_the_stream_is_open_and_silence_ends_it() {
    let Dialect { content, .. } = DIALECTS[0];
    let server = Upstream::new([stream(content).then_stall()])
        .serve()
        .await
        .unwrap();
    let client = client(ResilienceLayer::llm().idle_timeout(secs(2)));
    let mut response = ask(&client, &server, "key").await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), content);

    let error = timeout(secs(60), response.chunk())
        .await
        .unwrap()
        .unwrap_err();
    assert_eq!(
        Error::find(&error).map(Error::kind),
        Some(ErrorKind::Timeout)
    );
}

#[tokio::test]
async fn a_spent_quota_holds_back_only_its_own_key() {
    let spent = Reply::ok()
        .header("x-ratelimit-limit-requests", "1")
        .header("x-ratelimit-remaining-requests", "0")
        .header("x-ratelimit-reset-requests", "24h0m0s");
    let server = Upstream::new([spent]).serve().await.unwrap();
    let client = client(ResilienceLayer::llm());
    ask(&client, &server, "first").await.unwrap();

    let error = ask(&client, &server, "first").await.unwrap_err();
    assert_eq!(
        Error::find(&error).map(Error::kind),
        Some(ErrorKind::RateLimited)
    );
    assert_eq!(ask(&client, &server, "second").await.unwrap().status(), 200);
}
