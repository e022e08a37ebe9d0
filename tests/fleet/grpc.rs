//! A gRPC client gets the layer's own answers as statuses.

use std::sync::Arc;

use tokio::sync::Notify;
use tonic::{Code, Status, transport::Channel};
use tower_steady::deduplication::MemoryStore;

use crate::{
    grpc_shop::{ShopClient, item},
    shop::*,
    support::{net::listen, text},
};

async fn connect(shop: &Shop) -> ShopClient<Channel> {
    let (listener, address) = listen().await;
    tokio::spawn(axum::serve(listener, shop.app.clone()).into_future());
    let channel = Channel::from_shared(format!("http://{address}")).unwrap();
    ShopClient::new(channel.connect_lazy())
}

/// The code, the start of the message and the pushback of a call that fails.
async fn call(mut client: ShopClient<Channel>, key: &str, name: &str) -> (Code, String, String) {
    let mut request = tonic::Request::new(item(name));
    let metadata = request.metadata_mut();
    metadata.insert("x-account", "ann".parse().unwrap());
    metadata.insert("idempotency-key", key.parse().unwrap());
    let status = client.get_item(request).await.unwrap_err();
    let pushback = status.metadata().get("grpc-retry-pushback-ms").unwrap();
    let (reason, _) = status.message().split_once(':').unwrap();
    (
        status.code(),
        reason.into(),
        pushback.to_str().unwrap().into(),
    )
}

fn told(code: Code, reason: &str, pushback: &str) -> (Code, String, String) {
    (code, reason.into(), pushback.into())
}

#[tokio::test]
async fn a_running_key_is_aborted_with_a_pushback_and_a_replayed_error_is_final() {
    let signals = Arc::new((Notify::new(), Notify::new()));
    let handler = Arc::clone(&signals);
    let shop = Shop::new(layer(), move |_, _| {
        let signals = Arc::clone(&handler);
        async move {
            signals.0.notify_one();
            signals.1.notified().await;
            let busy = Status::aborted("busy: try later").into_http::<String>();
            ([("grpc-retry-pushback-ms", "5")], busy)
        }
    });
    let client = connect(&shop).await;
    let first = tokio::spawn(call(client.clone(), "k", "book"));
    signals.0.notified().await;
    assert_eq!(
        call(client.clone(), "k", "book").await,
        told(Code::Aborted, "idempotency_key_in_use", "1000")
    );

    signals.1.notify_one();
    assert_eq!(first.await.unwrap(), told(Code::Aborted, "busy", "5"));
    assert_eq!(
        call(client, "k", "book").await,
        told(Code::Aborted, "busy", "-1")
    );
}

#[tokio::test]
async fn each_refusal_has_its_status() {
    // The store has room for one key.
    let store = MemoryStore::with_capacity(300);
    let shop = Shop::new(layer().store(store).max_request_body(20), async |run, _| {
        assert_eq!(run, 0, "the handler's own panic");
    });
    let client = connect(&shop).await;
    let long = "a name of more than twenty bytes";
    for (key, name, code, reason, pushback) in [
        ("k", "book", Code::Unknown, "outcome_unknown", "-1"),
        ("k", "book", Code::Unknown, "outcome_unknown", "-1"),
        (
            "k",
            "lamp",
            Code::InvalidArgument,
            "idempotency_key_reused",
            "-1",
        ),
        (
            "",
            "book",
            Code::InvalidArgument,
            "idempotency_key_invalid",
            "-1",
        ),
        (
            "k",
            long,
            Code::ResourceExhausted,
            "request_too_large",
            "-1",
        ),
        (
            "new",
            "book",
            Code::Unavailable,
            "idempotency_store_unavailable",
            "1000",
        ),
    ] {
        assert_eq!(
            call(client.clone(), key, name).await,
            told(code, reason, pushback)
        );
    }
}

#[tokio::test]
async fn a_refusal_is_trailers_only_and_has_the_content_type_of_the_request() {
    let shop = Shop::counting(layer().require_key());
    for content_type in ["application/grpc+proto", "application/grpc-web-text"] {
        let response = (shop.send(unkeyed().header("content-type", content_type), "")).await;
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers()["content-type"], content_type);
        assert_eq!(response.headers()["grpc-status"], "3");
        assert_eq!(text(response).await, "");
    }
}
