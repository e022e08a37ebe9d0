use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use reqwest::Body;
use reqwest::multipart::{Form, Part};
use reqwest_middleware::ClientBuilder;
use serde_json::{Value, json};
use tower_steady::testing::Reply;
use tower_steady::{ErrorKind, ReportExt, ResilienceLayer, StopReason};

use crate::scene::{Scene, each_request, on_each_wire, ours, quick, quick_retry};
use crate::wire::{Wire, chunks};

#[tokio::test]
async fn json_goes_out_again_and_comes_back() {
    let script = [Reply::status(503), Reply::ok().body(r#"{"id":7}"#)];
    on_each_wire(script, async |scene| {
        let client = scene.client_with(ResilienceLayer::new());
        let request = client.put(&scene.url).json(&json!({"item": "tea"}));
        let response = tokio::spawn(request.send()).await.unwrap().unwrap();

        assert_eq!(response.version(), scene.wire.version());
        assert_eq!(response.report().attempts(), 2);
        assert_eq!(response.content_length(), Some(8));
        assert!(response.remote_addr().is_some());
        assert_eq!(response.json::<Value>().await.unwrap(), json!({"id": 7}));
        for request in scene.server.requests() {
            assert_eq!(request.body, r#"{"item":"tea"}"#);
            assert_eq!(request.header("content-type"), Some("application/json"));
            assert_eq!(request.header("content-length"), Some("14"));
        }
    })
    .await;
}

#[tokio::test]
async fn a_multipart_form_is_replayed_byte_for_byte() {
    on_each_wire([crate::scene::throttle(), Reply::ok()], async |scene| {
        let file = Part::bytes(vec![7; 100_000]).file_name("tea.bin");
        let form = Form::new().text("name", "sencha").part("file", file);
        let response = scene.client().post(&scene.url).multipart(form).send().await;

        assert_eq!(response.unwrap().status(), 200);
        let [first, second] = &scene.server.requests()[..] else {
            panic!("expected two requests");
        };
        assert!(first.body.len() > 100_000 && first.body == second.body);
        assert_eq!(first.headers, second.headers);
    })
    .await;
}

#[tokio::test]
async fn a_streamed_body_is_replayed_whole() {
    let script = [Reply::status(503).early(), 503.into(), 200.into()];
    on_each_wire(script, async |scene| {
        let (body, whole) = chunks(8, 100);
        let response = scene.client().put(&scene.url).body(body).send().await;

        assert_eq!(response.unwrap().status(), 200);
        assert!(scene.bodies().last().unwrap() == &whole);
    })
    .await;
}

#[tokio::test]
async fn a_stream_past_the_replay_cap_is_sent_once_and_intact() {
    on_each_wire([503, 200], async |scene| {
        let layer = ResilienceLayer::new().retry(quick_retry().replay_cap(10_000));
        let (body, whole) = chunks(64, 4096);
        let client = scene.client_with(layer);
        let response = client.put(&scene.url).body(body).send().await.unwrap();

        assert_eq!(response.status(), 503);
        let reason = response.report().stop_reason();
        assert_eq!(reason, StopReason::BodyNotReplayable);
        assert!(scene.bodies() == [whole]);
    })
    .await;
}

#[tokio::test]
async fn a_stream_that_fails_is_the_callers_fault_and_is_not_replayed() {
    on_each_wire([200], async |scene| {
        let chunks = stream::iter([Ok("start"), Err(io::Error::other("disk"))]);
        let request = scene.client().put(&scene.url);
        let error = request.body(Body::wrap_stream(chunks)).send().await;
        let error = error.unwrap_err();

        assert_eq!(ours(&error).kind(), ErrorKind::Request);
        assert_eq!(error.report().attempts(), 1);
        assert_eq!(scene.server.processed_count(), 0);
    })
    .await;
}

#[tokio::test]
async fn a_buffer_of_any_size_is_never_copied_and_an_absent_body_stays_absent() {
    let scene = Scene::new(Wire::Http1, [503, 200, 503, 200]).await;
    let seen = Arc::new(Mutex::new(Vec::new()));
    let spy = each_request({
        let seen = seen.clone();
        move |request, _| {
            let address = |body: &Body| body.as_bytes().unwrap().as_ptr().addr();
            seen.lock().push(request.body().map(address));
        }
    });
    let client = ClientBuilder::new(scene.wire.client());
    let client = client.with(quick()).with(spy).build();
    let buffer = Bytes::from(vec![1; 5 << 20]);

    let put = client.put(&scene.url).body(buffer.clone());
    put.send().await.unwrap();
    client.get(&scene.url).send().await.unwrap();

    let same = Some(buffer.as_ptr().addr());
    assert_eq!(*seen.lock(), [same, same, None, None]);
    let get = scene.server.requests().pop().unwrap();
    assert_eq!(get.header("content-length"), None);
    assert_eq!(get.header("transfer-encoding"), None);
}

#[tokio::test]
async fn a_response_streams_before_it_has_ended() {
    on_each_wire([Reply::ok().body("first").then_stall()], async |scene| {
        let response = scene.client().get(&scene.url).send().await.unwrap();
        let first = response.bytes_stream().next().await.unwrap().unwrap();
        assert_eq!(first, "first");
    })
    .await;
}

#[tokio::test]
async fn a_cut_off_response_is_an_error_unless_responses_are_buffered() {
    let cut_off = Reply::ok().body("half").then_cut_off();
    let script = [cut_off.clone(), cut_off, Reply::ok().body("whole")];
    on_each_wire(script, async |scene| {
        let response = scene.client().get(&scene.url).send().await.unwrap();
        let error = response.text().await.unwrap_err();
        assert_eq!(ours(&error).kind(), ErrorKind::Body);
        assert_eq!(scene.server.request_count(), 1);

        let client = scene.client_with(quick_retry().buffer_responses(1024));
        let response = client.get(&scene.url).send().await.unwrap();
        assert_eq!(response.text().await.unwrap(), "whole");
    })
    .await;
}
