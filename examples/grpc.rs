//! A tonic client that rides out a flaky server, which runs in the same process.
//!
//! ```text
//! cargo run --example grpc --features tonic
//! ```

#[path = "../tests/support/shop/mod.rs"]
mod shop;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use shop::{Echo, ShopClient, ShopServer, item};
use tonic::transport::{Channel, Server};
use tonic::{Request, Status};
use tower::Layer;
use tower_steady::{BoxError, ReportExt, ResilienceLayer};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let channel = Channel::from_shared(flaky_server().await)?.connect_lazy();
    let layer = ResilienceLayer::new().idempotent("/shop.Shop/GetItem");
    let mut client = ShopClient::new(layer.layer(channel));

    // Declared repeatable, so it is retried within its deadline.
    let mut request = Request::new(item("teapot"));
    request.set_timeout(Duration::from_secs(10));
    show("GetItem", &client.get_item(request).await);

    // The server may have taken the order before it failed, so this is not.
    let basket = tokio_stream::iter([item("cup"), item("saucer")]);
    show("PlaceOrder", &client.place_order(basket).await);

    layer.circuits().force_open();
    show(
        "GetItem, circuit open",
        &client.get_item(item("teapot")).await,
    );
    Ok(())
}

fn show<T>(call: &str, result: &Result<tonic::Response<T>, Status>) {
    let code = result
        .as_ref()
        .map_or_else(Status::code, |_| tonic::Code::Ok);
    let report = result.report();
    let (attempts, stop) = (report.attempts(), report.stop_reason());
    println!("{call}: {code:?} (attempts: {attempts}, {stop})");
}

/// Starts a server that answers only every third request, and returns its URL.
async fn flaky_server() -> String {
    let requests = Arc::new(AtomicU32::new(1));
    let shop = ShopServer::with_interceptor(Echo, move |request| {
        match requests.fetch_add(1, Ordering::Relaxed) % 3 {
            0 => Ok(request),
            _ => Err(Status::unavailable("restocking")),
        }
    });
    let (incoming, url) = shop::listen().await;
    tokio::spawn(Server::builder().serve_with_incoming(shop, incoming));
    url
}
