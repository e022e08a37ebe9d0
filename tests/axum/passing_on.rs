//! A handler that passes an upstream's answer on must not invite a repeat of what was done.

use http::Request;
use tonic::Code;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{Body, ReportExt, ResilienceLayer, RetryLayer, TimeoutLayer};

use crate::shop::{ShopClient, item};
use crate::support::{URL, post, secs};

fn grpc() -> Reply {
    Reply::ok().header("content-type", "application/grpc")
}

fn pushback(millis: &str) -> Reply {
    grpc()
        .header("grpc-status", "14")
        .header("grpc-retry-pushback-ms", millis)
}

#[tokio::test(start_paused = true)]
async fn a_status_passed_on_by_a_handler_that_has_acted_does_not_run_it_again() {
    let in_trailers = grpc()
        .trailer("grpc-status", "14")
        .trailer("grpc-retry-pushback-ms", "5");
    for reply in [pushback("5"), in_trailers] {
        let backend = ResilienceLayer::new().layer(Upstream::new([reply]));
        let handler = service_fn(move |_| {
            let mut backend = ShopClient::new(backend.clone());
            async move {
                let status = backend.get_item(item("tea")).await.unwrap_err();
                Ok::<_, tower_steady::Error>(status.into_http::<Body>())
            }
        });
        let timed = TimeoutLayer::default().layer(handler);
        let mut caller = ShopClient::new(ResilienceLayer::new().layer(timed));

        let status = caller.get_item(item("tea")).await.unwrap_err();
        assert_eq!(status.code(), Code::Unavailable);
        assert_eq!(status.report().attempts(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pushback_still_reaches_separate_layers_and_the_caller() {
    let upstream = Upstream::new([pushback("2000"), pushback("3600000")]);
    let stack = ServiceBuilder::new()
        .layer(RetryLayer::new().idempotent("shop.Shop"))
        .layer(TimeoutLayer::default())
        .service(upstream.clone());

    let status = ShopClient::new(stack)
        .get_item(item("tea"))
        .await
        .unwrap_err();
    assert_eq!(upstream.gaps(), [secs(2)]);
    let asked = status.metadata().get("upstream-retry-pushback-ms");
    assert_eq!(asked.unwrap(), "3600000");
}

#[tokio::test(start_paused = true)]
async fn an_invitation_that_counts_on_the_proxys_key_is_not_passed_on() {
    let same_key_please = Reply::status(500).header("stripe-should-retry", "true");
    for script in [
        vec![Reply::lose_answer(), Reply::status(429)],
        vec![same_key_please],
    ] {
        let till = Upstream::new(script);
        let backend = ResilienceLayer::new()
            .idempotency_keys()
            .layer(till.clone());
        let proxy = service_fn(move |request: Request<_>| {
            let response = backend.clone().oneshot(request);
            async move {
                // Extensions do not cross the wire.
                let mut response = response.await?;
                response.extensions_mut().clear();
                Ok::<_, tower_steady::Error>(response)
            }
        });

        let caller = ResilienceLayer::new().layer(proxy);
        let report = caller.oneshot(post(URL, "pay")).await.report();
        assert_eq!(report.attempts(), 1);
        assert!(report.may_have_been_processed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_a_request_that_nobody_acted_on_is_passed_on_as_it_came() {
    let till = Upstream::new([Reply::status(429).header("retry-after", "3600")]);
    let backend = ResilienceLayer::new().idempotency_keys().layer(till);
    let response = backend.oneshot(post(URL, "pay")).await.unwrap();
    assert!(!response.headers().contains_key("x-should-retry"));
    assert!(!response.report().may_have_been_processed());
}
