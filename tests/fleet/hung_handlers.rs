//! Nothing that a keyed request waits for can hold it, or its key, for ever.

use std::{convert::Infallible, future::pending, sync::Arc};

use axum::{body::Body, response::Response};
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};
use tower::{ServiceBuilder, ServiceExt};

use crate::{
    shop::*,
    support::{secs, text},
};

#[tokio::test(start_paused = true)]
async fn a_hung_handler_is_dropped_after_ten_minutes_and_its_outcome_is_unknown() {
    let (layer, resource) = (layer(), Arc::new(()));
    let handle = Arc::downgrade(&resource);
    let shop = Shop::new(layer.clone(), move |_, _| {
        let held = handle.upgrade();
        async move {
            let _held = held;
            pending::<()>().await;
        }
    });
    let first = shop.start("k");
    sleep(secs(599)).await;
    assert_eq!(problem(shop.charge("k").await).await, RUNNING);
    assert_eq!(Arc::strong_count(&resource), 2);

    sleep(secs(2)).await;
    assert_eq!(Arc::strong_count(&resource), 1);
    assert_eq!(problem(first.await.unwrap()).await, UNKNOWN);
    assert_eq!(problem(shop.charge("k").await).await, UNKNOWN);
    assert_eq!(shop.runs(), 1);
    layer.drain().await;
}

#[tokio::test(start_paused = true)]
async fn a_long_stream_stops_holding_its_key_and_still_reaches_its_caller() {
    let shop = Shop::new(layer().handler_timeout(secs(5)), async |_, _| {
        Body::from_stream(stream::iter(["a", "b", "c"]).then(async |chunk| {
            sleep(secs(3)).await;
            Ok::<_, Infallible>(chunk)
        }))
    });
    let first = shop.charge("k").await;
    sleep(secs(6)).await;
    assert_eq!(problem(shop.charge("k").await).await, UNKNOWN);
    assert_eq!(text(first).await, "abc");
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_never_ready_leaves_the_key_free() {
    let service = ServiceBuilder::new()
        .layer(layer())
        .concurrency_limit(0)
        .service_fn(async |_| Ok::<_, Infallible>(Response::new(String::new())));
    for _ in 0..2 {
        let request = keyed("k").body(String::new()).unwrap();
        let response = service.clone().oneshot(request).await.unwrap();
        assert_eq!(problem(response.map(Body::new)).await, OVERLOADED);
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_stalls_is_given_up() {
    let shop = Shop::counting(layer());
    let stalls = stream::iter([Ok::<_, Infallible>("9.")]).chain(stream::pending());
    let start = Instant::now();
    let response = shop.send(keyed("k"), Body::from_stream(stalls)).await;
    assert_eq!(problem(response).await, "400 request_incomplete");
    assert_eq!(start.elapsed(), secs(600));
    assert_eq!(text(shop.charge("k").await).await, "charge 1");
}
