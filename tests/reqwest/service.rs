//! `reqwest::Client` as the bottom of a Tower stack.

use std::error::Error as _;

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_steady::testing::Reply;
use tower_steady::{
    Body, CircuitBreakerLayer, ErrorKind, IdempotencyKeyLayer, RateLimitLayer, ReplayBody,
    ReportExt, ReqwestService, Resilience, TimeoutLayer,
};

use crate::scene::{Scene, on_each_wire, quick, quick_retry, redirect, throttle};
use crate::support::net::closed_port;
use crate::support::{get, post, secs, text};
use crate::wire::Wire;

struct Api {
    client: Resilience<ReqwestService>,
}

fn stack(wire: Wire) -> Resilience<ReqwestService> {
    quick().layer(ReqwestService::new(wire.client()))
}

#[tokio::test]
async fn the_preset_is_a_field_and_runs_in_a_task() {
    on_each_wire([503.into(), Reply::ok().body("tea")], async |scene| {
        let api = Api {
            client: stack(scene.wire),
        };
        let call = tokio::spawn(api.client.oneshot(get(&scene.url)));
        let response = call.await.unwrap().unwrap();

        assert_eq!(response.version(), scene.wire.version());
        assert_eq!(text(response).await, "tea");
    })
    .await;
}

#[tokio::test]
async fn the_five_layers_replay_a_stream() {
    on_each_wire([Reply::lose_answer(), Reply::ok()], async |scene| {
        let client = ServiceBuilder::new()
            .layer(IdempotencyKeyLayer::new())
            .layer(quick_retry())
            .layer(CircuitBreakerLayer::new())
            .layer(RateLimitLayer::per_second(1000))
            .layer(TimeoutLayer::new(secs(20)))
            .service(ReqwestService::new(scene.wire.client()));
        let request = post(&scene.url, "order").map(BodyExt::boxed_unsync);

        assert_eq!(client.oneshot(request).await.unwrap().status(), 200);
        assert_eq!(scene.bodies(), ["order"; 2]);
    })
    .await;
}

async fn follows_a_307_with<B>(body: B)
where
    B: ReplayBody<Sent: http_body::Body<Error: Into<tower_steady::BoxError>>>,
{
    let script = [503.into(), redirect(307, "/new"), Reply::ok()];
    let scene = Scene::new(Wire::Http1, script).await;
    let request = Request::put(&scene.url).body(body).unwrap();
    let response = stack(scene.wire).oneshot(request).await.unwrap();

    let response = reqwest::Response::from(response.map(reqwest::Body::wrap));
    assert_eq!(response.url().path(), "/new");
    assert_eq!(scene.bodies(), ["tea"; 3]);
}

#[tokio::test]
async fn every_kind_of_buffer_follows_a_307() {
    follows_a_307_with(String::from("tea")).await;
    follows_a_307_with(Full::new(Bytes::from("tea"))).await;
    follows_a_307_with(Body::from("tea")).await;
    follows_a_307_with(reqwest::Body::from("tea")).await;
}

#[tokio::test]
async fn a_post_is_repeated_until_it_has_been_redirected() {
    let (_held, closed) = closed_port();
    for to in ["/", &format!("http://{closed}/")] {
        let script = [throttle(), redirect(303, to), throttle(), Reply::ok()];
        on_each_wire(script, async |scene| {
            let result = stack(scene.wire).oneshot(post(&scene.url, "order")).await;

            assert_eq!(result.report().attempts(), 2);
            assert!(result.report().may_have_been_processed());
            assert_eq!(scene.server.processed_count(), 1);
        })
        .await;
    }
}

#[tokio::test]
async fn with_redirects_off_a_post_that_never_connected_is_retried() {
    let (_held, closed) = closed_port();
    let client = Wire::Http1.builder();
    let client = client.redirect(reqwest::redirect::Policy::none());
    let client = quick().layer(ReqwestService::new(client.build().unwrap()).redirects_off());
    let request = post(format!("http://{closed}/") + "MARKER", "order");
    let error = client.oneshot(request).await.unwrap_err();

    assert_eq!((error.kind(), error.attempts()), (ErrorKind::Connect, 4));
    assert!(!error.may_have_been_processed());
    assert!(!format!("{:?}", error.source().unwrap()).contains("MARKER"));
}

#[tokio::test]
async fn a_relative_url_is_a_fault_of_the_request() {
    let error = stack(Wire::Http1).oneshot(get("/path")).await.unwrap_err();

    assert_eq!(error.kind(), ErrorKind::Request);
    assert!(!error.may_have_been_processed());
}
