use std::future::pending;
use std::io;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::routing::post;
use axum::{Extension, Router};
use futures_util::{StreamExt, stream};
use reqwest_middleware::ClientBuilder;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{Deadline, DidNotAct, InboundLayer, ReportExt, ResilienceLayer, TimeoutLayer};

use crate::app::{App, refused_for};
use crate::support::{ms, secs, text};
use crate::wire::{WIRES, Wire};

fn ticks(count: usize) -> Body {
    Body::from_stream(stream::repeat("x").take(count).then(async |tick| {
        sleep(secs(1)).await;
        io::Result::Ok(tick)
    }))
}

#[tokio::test]
async fn a_timeout_is_a_504_that_does_not_look_like_a_refusal() {
    for wire in WIRES {
        for layer in [
            InboundLayer::new().deadline(ms(100)),
            InboundLayer::new().timeout(TimeoutLayer::new(ms(100))),
        ] {
            let app = App::start(wire, layer, Router::new().fallback(pending::<()>)).await;
            let response = app.post("/").send().await.unwrap();

            assert_eq!(response.status(), 504);
            assert_eq!(refused_for(&response), None);
            assert_eq!(app.handled(), 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_layer_leaves_a_moving_upload_and_response_alone() {
    let router = Router::new()
        .fallback(async |body: Bytes| ticks(body.len()))
        .layer(InboundLayer::new().timeout(TimeoutLayer::new(secs(5))));

    let response = router.oneshot(Request::new(ticks(90))).await.unwrap();
    assert_eq!(text(response).await.len(), 90);
}

#[tokio::test(start_paused = true)]
async fn claiming_to_be_grpc_lifts_no_limit() {
    let stalled = || Body::from_stream(stream::pending::<io::Result<Bytes>>());
    for (layer, body, limit) in [
        (
            InboundLayer::new().timeout(TimeoutLayer::default()),
            stalled(),
            60,
        ),
        (
            InboundLayer::new().timeout(TimeoutLayer::default()),
            Body::empty(),
            30,
        ),
        (InboundLayer::new().deadline(secs(5)), stalled(), 5),
    ] {
        let router = Router::new().fallback(async |_: Bytes| pending::<()>().await);
        let request = Request::post("/")
            .header("content-type", "application/grpc")
            .header("grpc-timeout", "99999999H");
        let started = Instant::now();

        let call = router.layer(layer).oneshot(request.body(body).unwrap());
        let response = call.await.unwrap();

        assert_eq!(started.elapsed().as_secs(), limit);
        assert_eq!(response.headers()["grpc-status"], "4");
        assert!(!response.headers().contains_key("grpc-retry-pushback-ms"));
        assert!(response.extensions().get::<DidNotAct>().is_none());
    }
}

#[tokio::test]
async fn a_handler_hands_its_deadline_to_an_outbound_call() {
    let backend = Upstream::new([Reply::status(503).header("retry-after", "60")]);
    let backend = backend.serve().await.unwrap();
    let client = ClientBuilder::new(Wire::Http1.client());
    let (client, url) = (
        client.with(ResilienceLayer::new()).build(),
        backend.url("/"),
    );
    let handler = move |Extension(deadline): Extension<Deadline>| {
        let call = client.get(&url).with_extension(deadline).send();
        async { call.await.report().stop_reason().as_str() }
    };
    let layer = InboundLayer::new().deadline(secs(30));
    let app = App::start(Wire::Http1, layer, Router::new().route("/", post(handler))).await;

    let response = app.post("/").send().await.unwrap();
    assert_eq!(response.text().await.unwrap(), "deadline");
}
