//! hyper and tonic through nginx, over HTTP/2.

use std::fmt::Debug;

use http_body_util::BodyExt;
use tokio_stream::{StreamExt, iter};
use tonic::Code;
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{ReportExt, ResilienceLayer, StopReason};

use crate::load::Load;
use crate::programs::{Grpcio, Nginx, channel};
use crate::shop::{ShopClient, item};
use crate::support::{BoxError, get, http2_client, post, text};

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_post_whose_backend_dies_is_not_repeated_and_a_get_is() {
    let backend = Upstream::new([Reply::lose_answer()]).serve().await.unwrap();
    let port = backend.address().port();
    let nginx = Nginx::start(port).await;
    let client = ResilienceLayer::new().layer(http2_client());
    let send = |request| client.clone().oneshot(request);

    let response = send(post(nginx.url("/"), "order")).await.unwrap();
    assert_eq!(response.status(), 502);
    assert_eq!(response.report().stop_reason(), StopReason::NotSafeToRepeat);
    assert_eq!(backend.processed_count(), 1);

    backend.set_script([Reply::lose_answer(), Reply::ok()]);
    let response = send(get(nginx.url("/"))).await.unwrap();
    assert_eq!(
        (response.status().as_u16(), response.report().attempts()),
        (200, 2)
    );

    backend.stop().await;
    let response = send(get(nginx.url("/"))).await.unwrap();
    assert_eq!(
        response.report().stop_reason(),
        StopReason::RetriesExhausted
    );
    assert!(text(response).await.contains("502 Bad Gateway"));

    let _backend = Upstream::new([200]).serve_on_port(port).await.unwrap();
    assert_eq!(send(get(nginx.url("/"))).await.unwrap().status(), 200);
}

#[tokio::test]
#[ignore = "needs nginx and python3-grpcio"]
async fn a_grpc_backend_that_dies_is_unavailable_until_it_is_back() {
    let mut backend = Grpcio::start().await;
    let nginx = Nginx::start(backend.port).await;
    let layer = ResilienceLayer::new().idempotent("/shop.Shop/GetItem");
    let mut client = ShopClient::new(layer.layer(channel(nginx.port)));
    let open = iter([item("tea")]).chain(tokio_stream::pending());
    let mut answers = client.haggle(open).await.unwrap().into_inner();
    answers.message().await.unwrap().unwrap();

    backend.kill().await;
    assert_eq!(
        answers.message().await.unwrap_err().code(),
        Code::Unavailable
    );
    let status = client.get_item(item("tea")).await.unwrap_err();
    assert_eq!(
        (status.code(), status.report().attempts()),
        (Code::Unavailable, 4),
        "{status}"
    );
    let status = client.place_order(iter([item("tea")])).await.unwrap_err();
    assert_eq!(
        (status.code(), status.report().attempts()),
        (Code::Unavailable, 1),
        "{status}"
    );

    backend.restart().await;
    client.get_item(item("tea")).await.unwrap();
}

/// Reloads ten times under load, and more if no call has yet been caught by a GOAWAY.
async fn reload_under<E: Send + 'static>(
    load: &Load<E>,
    nginx: &Nginx,
    layer: &ResilienceLayer,
) -> usize {
    for reloads in 1..=100 {
        load.wait_for_successes(50).await;
        nginx.reload().await;
        if reloads >= 10 && layer.stats().retries > 0 {
            load.wait_for_successes(50).await;
            return reloads;
        }
    }
    panic!("no reload turned a call away, so nothing was shown");
}

/// hyper may be queueing one request as a connection's GOAWAY arrives. Nothing proves that one
/// unprocessed, so it fails.
fn assert_one_lost_a_reload_at_most<E: Debug>(reloads: usize, failures: &[(E, bool)]) {
    assert!(
        failures.len() <= reloads,
        "{} lost: {:#?}",
        failures.len(),
        failures[0]
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nginx"]
async fn reloads_duplicate_no_unkeyed_post() {
    let backend = Upstream::new([Reply::ok().body("done")])
        .serve()
        .await
        .unwrap();
    let nginx = Nginx::start(backend.address().port()).await;
    let layer = ResilienceLayer::new();
    let (client, url) = (layer.layer(http2_client()), nginx.url("/orders"));
    let load = Load::start(32, move |name| {
        let call = client.clone().oneshot(post(&url, name));
        async move {
            let body = call.await?.into_body().collect().await?.to_bytes();
            assert_eq!(body, "done");
            Ok::<_, BoxError>(())
        }
    });
    let reloads = reload_under(&load, &nginx, &layer).await;

    let name = |seen: tower_steady::testing::Received| String::from_utf8(seen.body.into()).unwrap();
    assert_one_lost_a_reload_at_most(
        reloads,
        &load
            .reconcile(|| backend.requests().into_iter().map(name))
            .await,
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nginx and python3-grpcio"]
async fn reloads_duplicate_no_undeclared_grpc_call() {
    let backend = Grpcio::start().await;
    let nginx = Nginx::start(backend.port).await;
    let layer = ResilienceLayer::new();
    let client = ShopClient::new(layer.layer(channel(nginx.port)));
    let load = Load::start(32, move |name| {
        let mut client = client.clone();
        async move { client.get_item(item(&name)).await.map(drop) }
    });
    let reloads = reload_under(&load, &nginx, &layer).await;

    let handled = || backend.journal().into_iter().map(|entry| entry.name);
    assert_one_lost_a_reload_at_most(reloads, &load.reconcile(handled).await);
}
