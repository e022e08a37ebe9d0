//! Deduplication together with this crate's client and its inbound limits.

use axum::{Router, http::StatusCode, response::Response, routing::post};
use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tower_steady::{InboundLayer, RateLimitLayer, ReportExt, ResilienceLayer, ResponseBody};

use crate::{
    shop::*,
    support::{ms, secs, text},
};

async fn pay(shop: &Shop, client: ResilienceLayer) -> Response<ResponseBody<axum::body::Body>> {
    let client = client.idempotency_keys().layer(shop.app.clone());
    client
        .oneshot(unkeyed().body(String::new()).unwrap())
        .await
        .unwrap()
}

#[tokio::test]
async fn the_payments_example_runs() {
    crate::payments::start(None).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_client_whose_attempt_timed_out_waits_for_the_first_answer() {
    let shop = Shop::new(layer(), async |run, _| {
        sleep(secs(2)).await;
        format!("charge {run}")
    });
    let response = pay(&shop, ResilienceLayer::new().attempt_timeout(secs(1))).await;
    assert!(is_replay(&response));
    assert_eq!(
        (text(response).await.as_str(), shop.runs()),
        ("charge 1", 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_client_stops_at_an_answer_that_cannot_change_and_knows_it_may_have_been_processed() {
    let failing = Shop::new(layer(), async |_, _| StatusCode::BAD_GATEWAY);
    let panicking = Shop::new(layer(), async |run, _| {
        assert_eq!(run, 0, "the handler's own panic")
    });
    for (shop, attempts) in [(failing, 2), (panicking, 1)] {
        let response = pay(&shop, ResilienceLayer::new()).await;
        let report = response.report();
        assert_eq!((report.attempts(), shop.runs()), (attempts, 1));
        assert!(report.may_have_been_processed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_gives_up_on_a_running_key_knows_it_may_have_been_processed() {
    let shop = Shop::new(layer(), async |_, _| sleep(secs(600)).await);
    shop.start("k");
    sleep(ms(1)).await;
    let client = ResilienceLayer::new()
        .idempotency_keys()
        .layer(shop.app.clone());
    let response = client
        .oneshot(keyed("k").body("9.99".to_owned()).unwrap())
        .await
        .unwrap();
    assert_eq!(response.status(), 409);
    assert!(response.report().may_have_been_processed());
}

#[tokio::test(start_paused = true)]
async fn an_inbound_refusal_releases_the_key_and_an_inbound_timeout_does_not() {
    let inbound = InboundLayer::new()
        .deadline(secs(5))
        .rate_limit(RateLimitLayer::per_minute(1).fail_fast());
    let mut shop = Shop::counting(layer());
    shop.app = Router::new()
        .route("/charges", post(async || sleep(secs(10)).await))
        .layer(inbound)
        .layer(layer());

    let timed_out = shop.charge("a").await.status();
    assert_eq!(shop.charge("b").await.status(), 429);
    sleep(secs(60)).await;
    for (key, replayed) in [("a", true), ("b", false)] {
        let response = shop.charge(key).await;
        assert_eq!(
            (response.status(), is_replay(&response)),
            (timed_out, replayed)
        );
    }
}
