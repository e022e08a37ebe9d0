use std::future::pending;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tonic::codegen::BoxStream;
use tonic::transport::{Channel, Server};
use tonic::{Code, Request, Response, Status, Streaming};
use tower::Layer;
use tower_steady::{
    Deadline, InboundLayer, RateLimitLayer, ReportExt, ResilienceLayer, TimeoutLayer,
};

use crate::app::{allowance, hair_trigger};
use crate::shop::{Echo, Item, Shop, ShopClient, ShopServer, item, listen};
use crate::support::{ms, secs};

async fn serve(layer: InboundLayer, shop: impl Shop) -> Channel {
    let (incoming, url) = listen().await;
    let router = Server::builder()
        .layer(layer)
        .add_service(ShopServer::new(shop));
    tokio::spawn(router.serve_with_incoming(incoming));
    Channel::from_shared(url).unwrap().connect().await.unwrap()
}

/// `get_item` does what the item's name says.
struct Obliging;

#[tonic::async_trait]
impl Shop for Obliging {
    type ListItemsStream = BoxStream<Item>;
    type HaggleStream = Streaming<Item>;

    async fn get_item(&self, request: Request<Item>) -> Result<Response<Item>, Status> {
        let left = request.extensions().get().copied().map(Deadline::remaining);
        match request.get_ref().name.as_str() {
            "hang" => pending().await,
            "fail" => Err(Status::unavailable("down")),
            "missing" => Err(Status::not_found("no such item")),
            "time left" => Ok(item(&left.unwrap().as_secs().to_string()).into()),
            _ => Echo.get_item(request).await,
        }
    }

    async fn place_order(&self, items: Request<Streaming<Item>>) -> Result<Response<Item>, Status> {
        Echo.place_order(items).await
    }

    async fn list_items(&self, item: Request<Item>) -> Result<Response<BoxStream<Item>>, Status> {
        Echo.list_items(item).await
    }

    async fn haggle(
        &self,
        items: Request<Streaming<Item>>,
    ) -> Result<Response<Streaming<Item>>, Status> {
        Echo.haggle(items).await
    }
}

async fn ask(channel: &Channel, name: &str, within: Option<Duration>) -> Result<String, Status> {
    let mut request = Request::new(item(name));
    if let Some(limit) = within {
        request.set_timeout(limit);
    }
    let response = ShopClient::new(channel.clone()).get_item(request).await?;
    Ok(response.into_inner().name)
}

fn pushback(status: &Status) -> Option<u32> {
    let millis = status.metadata().get("grpc-retry-pushback-ms")?;
    Some(millis.to_str().unwrap().parse().unwrap())
}

#[tokio::test]
async fn every_kind_of_call_passes_and_draws_on_one_allowance() {
    let layer = InboundLayer::new()
        .timeout(TimeoutLayer::default())
        .rate_limit(allowance(4))
        .circuit_breaker(hair_trigger());
    let mut shop = ShopClient::new(serve(layer, Echo).await);
    let two = || stream::iter([item("a"), item("b")]);

    assert_eq!(shop.get_item(item("a")).await.unwrap().get_ref().name, "a");
    assert_eq!(shop.place_order(two()).await.unwrap().get_ref().name, "ab");
    let listed = shop.list_items(item("a")).await.unwrap().into_inner();
    assert_eq!(listed.map(Result::unwrap).count().await, 3);
    let mut offers = shop.haggle(two().chain(stream::pending())).await.unwrap();
    assert_eq!(offers.get_mut().message().await.unwrap(), Some(item("a")));

    let refusal = shop.get_item(item("a")).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    assert!(pushback(&refusal).unwrap() > 3_000_000);
}

#[tokio::test]
async fn a_client_with_the_stack_comes_back_when_a_refusal_says() {
    let layer = InboundLayer::new().rate_limit(RateLimitLayer::per_second(1));
    let stack = ResilienceLayer::new().idempotent("shop.Shop");
    let mut shop = ShopClient::new(stack.layer(serve(layer, Echo).await));

    shop.get_item(item("a")).await.unwrap();
    assert_eq!(
        shop.get_item(item("b")).await.unwrap().report().attempts(),
        2
    );
}

#[tokio::test]
async fn failures_open_the_circuit_and_application_codes_do_not() {
    for within in [None, Some(secs(30))] {
        let channel = serve(
            InboundLayer::new().circuit_breaker(hair_trigger()),
            Obliging,
        )
        .await;
        for (name, code, refused) in [
            ("missing", Code::NotFound, false),
            ("fail", Code::Unavailable, false),
            ("tea", Code::Unavailable, true),
        ] {
            let status = ask(&channel, name, within).await.unwrap_err();
            assert_eq!(
                (status.code(), pushback(&status).is_some()),
                (code, refused)
            );
        }
    }
}

#[tokio::test]
async fn the_servers_own_timeout_is_deadline_exceeded_and_counts() {
    let layer = InboundLayer::new().timeout(TimeoutLayer::new(ms(100)));
    let channel = serve(layer.circuit_breaker(hair_trigger()), Obliging).await;

    let status = ask(&channel, "hang", Some(secs(60))).await.unwrap_err();
    assert_eq!(
        (status.code(), pushback(&status)),
        (Code::DeadlineExceeded, None)
    );
    assert!(pushback(&ask(&channel, "tea", None).await.unwrap_err()).is_some());
}

#[tokio::test]
async fn a_clients_short_timeout_never_opens_the_circuit() {
    let layer = InboundLayer::new().deadline(secs(60));
    let channel = serve(layer.circuit_breaker(hair_trigger()), Obliging).await;

    // A handler whose own call cannot fit in the time fails at once.
    for (name, millis) in [
        ("hang", 0),
        ("hang", 1),
        ("hang", 50),
        ("hang", 1100),
        ("fail", 500),
    ] {
        ask(&channel, name, Some(ms(millis))).await.unwrap_err();
        tokio::time::sleep(ms(20)).await;
        assert_eq!(ask(&channel, "tea", None).await.unwrap(), "tea");
    }
}

#[tokio::test]
async fn a_stalled_request_stream_is_cut_off_and_leaves_the_circuit_closed() {
    let timeout = TimeoutLayer::default().upload_stall_timeout(ms(300));
    let layer = InboundLayer::new().timeout(timeout);
    let channel = serve(layer.circuit_breaker(hair_trigger()), Echo).await;

    let items = stream::iter([item("a")]).chain(stream::pending());
    let result = ShopClient::new(channel.clone()).place_order(items).await;

    assert_eq!(result.unwrap_err().code(), Code::DeadlineExceeded);
    assert_eq!(ask(&channel, "tea", None).await.unwrap(), "tea");
}

#[tokio::test]
async fn the_handler_gets_the_earlier_of_the_two_deadlines() {
    let channel = serve(InboundLayer::new().deadline(secs(1000)), Obliging).await;

    for (within, expected) in [(None, 1000), (Some(9000), 1000), (Some(500), 500)] {
        let left = ask(&channel, "time left", within.map(secs)).await.unwrap();
        assert!((expected - 100..=expected).contains(&left.parse().unwrap()));
    }
}
