//! What the preset keeps of the layers that it is given, and of the requests that it has served.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytes::Bytes;
use http::{Request, Response, Uri};
use tower::{Layer, service_fn};
use tower_steady::classify::Verdict;
use tower_steady::testing::Upstream;
use tower_steady::{CircuitBreakerLayer, HedgeLayer, ReportExt, ResilienceLayer, RetryLayer};

use crate::fixtures::*;

#[tokio::test(start_paused = true)]
async fn a_replaced_layer_leaves_nothing_behind() {
    let events = Arc::new(AtomicU32::new(0));
    let count = events.clone();
    let reckless = RetryLayer::new()
        .repeatable()
        .dependency("old")
        .classify_response(|_, _| Verdict::throttled())
        .on_event(move |_| _ = count.fetch_add(1, Relaxed));
    let layer = ResilienceLayer::new()
        .retry(reckless)
        .hedge(HedgeLayer::new().repeatable())
        .retry(RetryLayer::new())
        .hedge(HedgeLayer::new());

    let report = call(&layer.layer(Upstream::new([502])), post(URL, "pay"))
        .await
        .report();
    assert_eq!(report.attempts(), 1);
    assert_eq!(events.load(Relaxed), 0);
    assert_eq!(
        layer.circuits().circuits()[0].dependency.to_string(),
        "http://upstream.test"
    );
    assert_eq!(layer.stats().attempts, 1);
}

#[tokio::test(start_paused = true)]
async fn replacing_one_layer_keeps_what_the_others_and_the_preset_were_told() {
    let layer = ResilienceLayer::new()
        .idempotent("/search")
        .circuit_breaker(CircuitBreakerLayer::new().dependency("shop"))
        .retry(RetryLayer::new().dependency("old"))
        .retry(RetryLayer::new());

    let search = post("http://upstream.test/search", "tea");
    let report = call(&layer.layer(Upstream::new([502])), search)
        .await
        .report();
    assert_eq!(report.attempts(), 4);
    assert_eq!(
        layer.circuits().circuits()[0].dependency.to_string(),
        "shop"
    );
}

#[tokio::test(start_paused = true)]
async fn a_circuit_keeps_the_origin_and_not_the_request() {
    let text = Bytes::from(String::from(
        "https://me:secret@Shop.test:8443/orders?token=secret",
    ));
    let request = Request::get(Uri::from_maybe_shared(text.clone()).unwrap());
    let layer = ResilienceLayer::new();
    let upstream =
        service_fn(async |_: Request<()>| Ok::<_, BoxError>(Response::new(String::new())));
    call(&layer.layer(upstream), request.body(()).unwrap())
        .await
        .unwrap();

    assert!(text.is_unique());
    let circuits = layer.circuits().dependency("shop.test:8443").circuits();
    assert_eq!(circuits[0].dependency.to_string(), "https://shop.test:8443");
}
