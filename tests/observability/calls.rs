//! The count and the duration of whole calls.

use http::Response;
use tokio::time::timeout;
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{
    Backoff, Body, FallbackLayer, HedgeLayer, InboundLayer, Pool, ResilienceLayer, RetryLayer,
    TimeoutLayer,
};

use crate::capture::Metrics;
use crate::support::{URL, get, secs};

/// The outcome and the duration of the only call so far.
#[track_caller]
fn assert_one_call(metrics: &Metrics, outcome: &str, seconds: f64) {
    let labels = [("outcome", outcome)];
    for (name, labels) in [
        ("calls_total", &labels[..]),
        ("calls_total", &[]),
        ("call_duration_seconds_count", &labels),
    ] {
        assert_eq!(
            metrics.value(name, labels),
            Some(1.0),
            "{outcome}: {}",
            metrics.text()
        );
    }
    let took = metrics.value("call_duration_seconds_sum", &[]).unwrap();
    assert!((took - seconds).abs() < 0.01, "{outcome}: {took}");
}

fn one_retry() -> RetryLayer {
    RetryLayer::new()
        .max_retries(1)
        .backoff(Backoff::constant(secs(2)))
}

#[tokio::test(start_paused = true)]
async fn a_call_is_recorded_once_by_its_outcome_with_its_retries_and_waits() {
    let layer = || ResilienceLayer::new().retry(one_retry());
    let open = layer();
    open.circuits().force_open();
    let stale = FallbackLayer::new().respond_with(|_| Some(Response::new(Body::empty())));
    let slow = || Reply::ok().delay(secs(3));
    let throttle = Reply::status(429).header("retry-after", "900");
    for (outcome, seconds, layer, replies) in [
        ("success", 3.0, layer(), vec![slow()]),
        ("success", 5.0, layer(), vec![503.into(), slow()]),
        (
            "success",
            4.0,
            layer().hedge(HedgeLayer::after(secs(1))),
            vec![Reply::hang(), slow()],
        ),
        ("rejected", 0.0, layer(), vec![404.into()]),
        ("throttled", 0.0, layer(), vec![throttle]),
        ("failure", 2.0, layer(), vec![503.into()]),
        ("failure", 2.0, layer(), vec![Reply::reset()]),
        (
            "timeout",
            7.0,
            layer().deadline(secs(7)),
            vec![Reply::hang()],
        ),
        ("refused", 0.0, open, vec![slow()]),
        ("fallback", 2.0, layer().fallback(stale), vec![503.into()]),
        ("cancelled", 9.0, layer(), vec![Reply::hang()]),
    ] {
        let metrics = Metrics::install();
        drop(
            timeout(
                secs(9),
                layer.layer(Upstream::new(replies)).oneshot(get(URL)),
            )
            .await,
        );
        assert_one_call(&metrics, outcome, seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_to_an_empty_pool_is_recorded_as_refused() {
    let metrics = Metrics::install();
    let client = ResilienceLayer::new().layer(Pool::new(Vec::<Upstream>::new()));
    client.oneshot(get(URL)).await.unwrap_err();
    assert_one_call(&metrics, "refused", 0.0);
}

#[tokio::test(start_paused = true)]
async fn separate_layers_record_one_call_even_with_another_layer_between() {
    let metrics = Metrics::install();
    let client = ServiceBuilder::new()
        .layer(one_retry())
        .map_request(|request| request)
        .layer(TimeoutLayer::default())
        .service(Upstream::new([503, 200]));
    client.oneshot(get(URL)).await.unwrap();
    assert_one_call(&metrics, "success", 2.0);
}

#[tokio::test(start_paused = true)]
async fn a_server_records_its_requests() {
    let metrics = Metrics::install();
    let server = InboundLayer::new()
        .deadline(secs(4))
        .layer(Upstream::new([Reply::hang()]));
    server.oneshot(get(URL)).await.unwrap();
    assert_one_call(&metrics, "timeout", 4.0);
    assert_eq!(
        metrics.value("calls_total", &[("dependency", "inbound")]),
        Some(1.0)
    );
}
