use reqwest::header::{AUTHORIZATION, HeaderMap};
use reqwest_middleware::ClientBuilder;
use tower_steady::testing::Reply;
use tower_steady::{
    CircuitBreakerLayer, Cost, ErrorKind, FallbackLayer, IdempotencyKeyLayer, RateLimitLayer,
    ReportExt, ResilienceLayer, TimeoutLayer,
};

use crate::scene::{Scene, on_each_wire, ours, quick, quick_retry, redirect, throttle};
use crate::support::{ms, secs};
use crate::wire::Wire;

fn hair_trigger() -> CircuitBreakerLayer {
    let breaker = CircuitBreakerLayer::new().consecutive_failures(2);
    breaker.open_for(secs(600))
}

fn four_layers(client: ClientBuilder) -> ClientBuilder {
    client
        .with(quick_retry())
        .with(CircuitBreakerLayer::new())
        .with(RateLimitLayer::per_second(1000))
        .with(TimeoutLayer::new(ms(500)))
}

#[tokio::test]
async fn the_five_layers_stack_as_separate_middleware() {
    let script = [Reply::hang(), Reply::lose_answer(), Reply::ok().body("ok")];
    on_each_wire(script, async |scene| {
        let client = ClientBuilder::new(scene.wire.client()).with(IdempotencyKeyLayer::new());
        let request = four_layers(client).build().post(&scene.url).json("order");
        let response = request.send().await.unwrap();

        assert_eq!(response.url().as_str(), format!("{}/", scene.url));
        assert!(response.report().attempts() >= 3);
        assert_eq!(response.text().await.unwrap(), "ok");
        let requests = scene.server.requests();
        assert!(requests[0].header("idempotency-key").is_some());
        assert!(
            requests
                .iter()
                .all(|sent| sent.headers == requests[0].headers)
        );
    })
    .await;
}

#[tokio::test]
async fn separate_layers_tell_a_redirected_throttle_from_a_plain_one() {
    let script = [throttle(), redirect(303, "/"), throttle(), Reply::ok()];
    on_each_wire(script, async |scene| {
        let client = four_layers(ClientBuilder::new(scene.wire.client())).build();
        let response = client.post(&scene.url).json("order").send().await.unwrap();

        assert_eq!(response.status(), 429);
        assert_eq!(response.report().attempts(), 2);
        assert!(response.report().may_have_been_processed());
    })
    .await;
}

#[tokio::test]
async fn an_open_circuit_cuts_off_one_host_and_says_when_to_return() {
    let bad = Scene::new(Wire::Http1, [500]).await;
    let good = Scene::new(Wire::Http1, [200]).await;
    let client = bad.client_with(quick().circuit_breaker(hair_trigger()));
    assert_eq!(client.get(&bad.url).send().await.unwrap().status(), 500);

    let error = client.get(&bad.url).send().await.unwrap_err();
    assert_eq!(ours(&error).kind(), ErrorKind::CircuitOpen);
    assert!(ours(&error).retry_after().is_some());
    assert_eq!(error.report().attempts(), 0);
    assert_eq!(bad.server.request_count(), 2);
    assert_eq!(client.get(&good.url).send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn broken_response_streams_open_the_circuit() {
    on_each_wire([Reply::ok().body("half").then_cut_off()], async |scene| {
        let client = scene.client_with(hair_trigger());
        for _ in 0..2 {
            let response = client.get(&scene.url).send().await.unwrap();
            response.bytes().await.unwrap_err();
        }
        let error = client.get(&scene.url).send().await.unwrap_err();
        assert_eq!(ours(&error).kind(), ErrorKind::CircuitOpen);
    })
    .await;
}

#[tokio::test]
async fn a_cost_in_the_extensions_is_charged() {
    let scene = Scene::new(Wire::Http1, [200]).await;
    let limit = RateLimitLayer::new(10, secs(3600)).burst(10).fail_fast();
    let client = scene.client_with(ResilienceLayer::new().rate_limit(limit));
    let costing = |cost| client.get(&scene.url).with_extension(Cost::new(cost));

    costing(8).send().await.unwrap();
    let error = costing(8).send().await.unwrap_err();
    assert_eq!(ours(&error).kind(), ErrorKind::RateLimited);
    costing(2).send().await.unwrap();
}

#[tokio::test]
async fn credentials_in_default_headers_are_kept_apart_by_a_layer_or_a_name_each() {
    let paused = Reply::status(429).header("retry-after", "100");
    let make = || RateLimitLayer::adaptive().fail_fast();
    let shared = make();
    let named = |name| shared.clone().dependency(name);
    for (first, second, apart) in [
        (make(), make(), true),
        (named("tenant-a"), named("tenant-b"), true),
        (shared.clone(), shared.clone(), false),
    ] {
        let scene = Scene::new(Wire::Http1, [paused.clone(), Reply::ok()]).await;
        let call = |token: &str, layer| {
            let headers = HeaderMap::from_iter([(AUTHORIZATION, token.parse().unwrap())]);
            let client = scene.wire.builder().default_headers(headers);
            let client = ClientBuilder::new(client.build().unwrap()).with(layer);
            client.build().get(&scene.url).send()
        };

        assert_eq!(call("a", first).await.unwrap().status(), 429);
        assert_eq!(call("b", second).await.is_ok(), apart);
    }
}

#[tokio::test]
async fn a_fallbacks_answer_has_the_requests_url() {
    let scene = Scene::new(Wire::Http1, [503]).await;
    let stale = FallbackLayer::new().respond_with(|_| Some(http::Response::new("stale".into())));
    let url = format!("{}/menu", scene.url);
    let client = scene.client_with(quick().fallback(stale));
    let response = client.get(&url).send().await.unwrap();

    assert_eq!(response.url().as_str(), url);
    assert_eq!(response.text().await.unwrap(), "stale");
}
