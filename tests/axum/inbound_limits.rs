use std::net::SocketAddr;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::map_request;
use axum::routing::post;
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tower::ServiceExt;
use tower_steady::{ConcurrencyLimitLayer, InboundLayer, RateLimitLayer};

use crate::app::{App, allowance, hair_trigger, refused_for, serve};
use crate::support::{ms, secs};
use crate::wire::{WIRES, Wire};

fn two_routes() -> Router {
    let ok = || post(async || "ok");
    Router::new().route("/a", ok()).route("/b", ok())
}

/// The status for a request head that is sent exactly as written.
async fn raw_status(server: SocketAddr, head: &str) -> u16 {
    let mut stream = TcpStream::connect(server).await.unwrap();
    let request = format!("{head}\r\nconnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response[9..12].parse().unwrap()
}

#[tokio::test]
async fn one_allowance_holds_across_routes_and_connections() {
    for wire in WIRES {
        let layer = InboundLayer::new().rate_limit(allowance(5));
        let app = App::start(wire, layer, two_routes()).await;

        let paths = ["/a", "/b"].repeat(10);
        let responses = join_all(paths.iter().map(|path| app.post(path).send())).await;

        let refusals = responses.iter().map(|response| response.as_ref().unwrap());
        let refusals: Vec<_> = refusals
            .filter(|response| response.status() != 200)
            .collect();
        assert_eq!((app.handled(), refusals.len()), (5, 15));
        for refusal in refusals {
            assert_eq!(refusal.status(), 429);
            assert!(refused_for(refusal).unwrap() > 3000);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_waits_its_turn_only_when_a_wait_was_allowed() {
    let limit = || RateLimitLayer::per_second(5);
    for (limit, expected) in [(limit(), 429), (limit().max_wait(secs(1)), 200)] {
        let router = two_routes().layer(InboundLayer::new().rate_limit(limit));
        let call = || {
            let request = Request::post("/a").body(Body::empty()).unwrap();
            router.clone().oneshot(request)
        };

        assert_eq!(call().await.unwrap().status(), 200);
        let second = call().await.unwrap();
        assert_eq!(second.status(), expected);
        if expected == 429 {
            assert_eq!(second.headers()["retry-after"], "1", "rounded up");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_equals_the_client_default_is_still_allowed() {
    let rate = RateLimitLayer::per_second(5).max_wait(secs(300));
    let slots = ConcurrencyLimitLayer::new(1).max_wait(secs(30));
    for layer in [
        InboundLayer::new().rate_limit(rate),
        InboundLayer::new().concurrency_limit(slots),
    ] {
        let slow = post(async || tokio::time::sleep(ms(10)).await);
        let router = Router::new().route("/", slow).layer(layer);
        let call = || {
            router
                .clone()
                .oneshot(Request::post("/").body(Body::empty()).unwrap())
        };

        for response in join_all([call(), call()]).await {
            assert_eq!(response.unwrap().status(), 200);
        }
    }
}

#[tokio::test]
async fn no_host_uri_or_credential_escapes_a_limit_or_an_open_circuit() {
    let unnamed = |_: &_| None;
    let inbound = InboundLayer::new;
    for (layer, refusal) in [
        (inbound().rate_limit(allowance(1)), 429),
        (
            inbound().rate_limit(allowance(1).dependency_by(unnamed)),
            429,
        ),
        (inbound().circuit_breaker(hair_trigger()), 503),
        (
            inbound().circuit_breaker(hair_trigger().dependency_by(unnamed)),
            503,
        ),
    ] {
        let failing = Router::new().fallback(StatusCode::INTERNAL_SERVER_ERROR);
        let app = App::start(Wire::Http2, layer, failing).await;
        assert_eq!(app.status("/").await, 500);

        for head in [
            "GET / HTTP/1.1\r\nhost: other.test",
            "GET http://another.test/ HTTP/1.1\r\nhost: another.test",
            "GET https://user:word@third.test:1/ HTTP/1.1\r\nhost: third.test",
            "GET / HTTP/1.1\r\nhost: a\r\nauthorization: Bearer fresh",
            "GET / HTTP/1.0",
        ] {
            assert_eq!(raw_status(app.address, head).await, refusal, "{head}");
        }
        assert_eq!(app.handled(), 1);
    }
}

#[tokio::test]
async fn a_key_gives_each_tenant_its_own_allowance() {
    let limit = allowance(1).key_by(|head| head.headers.get("tenant").cloned());
    let app = App::start(
        Wire::Http1,
        InboundLayer::new().rate_limit(limit),
        two_routes(),
    )
    .await;

    for (tenant, expected) in [("a", 200), ("b", 200), ("a", 429)] {
        let response = app.post("/a").header("tenant", tenant).send().await;
        assert_eq!(response.unwrap().status(), expected);
    }
}

#[tokio::test]
async fn a_handlers_own_throttling_is_passed_on_once_and_paces_nothing() {
    let headers = [
        ("retry-after", "100"),
        ("x-should-retry", "true"),
        ("ratelimit", r#""default";r=0;t=100"#),
        ("x-ratelimit-remaining", "0"),
        ("x-ratelimit-reset", "100"),
    ];
    let router = two_routes()
        .route("/throttled", post((StatusCode::TOO_MANY_REQUESTS, headers)))
        .route("/spent", post((headers, "ok")));
    let layer = InboundLayer::new().rate_limit(allowance(100));
    let app = App::start(Wire::Http1, layer.circuit_breaker(hair_trigger()), router).await;

    let response = app.post("/throttled").send().await.unwrap();
    assert_eq!(response.status(), 429);
    assert!(!response.headers().contains_key("did-not-act"));
    for path in ["/a", "/spent", "/a", "/spent"] {
        assert_eq!(app.status(path).await, 200);
    }
    assert_eq!(app.handled(), 5);
}

#[tokio::test]
async fn a_failing_handler_is_never_run_again() {
    let layer = InboundLayer::new().rate_limit(allowance(100));
    let router = Router::new().fallback(StatusCode::SERVICE_UNAVAILABLE);
    let app = App::start(Wire::Http1, layer, router).await;

    assert_eq!(
        raw_status(app.address, "GET / HTTP/1.1\r\nhost: a").await,
        503
    );
    tokio::time::sleep(ms(50)).await;
    assert_eq!(app.handled(), 1);
}

#[tokio::test]
async fn a_body_reaches_the_handler_whole_and_a_size_limit_above_still_answers_413() {
    let limit_size = async |request: Request| {
        request.map(|body| Body::new(http_body_util::Limited::new(body, 100_000)))
    };
    let router = Router::new()
        .fallback(async |body: Bytes| body)
        .layer(InboundLayer::new().deadline(secs(60)))
        .layer(map_request(limit_size));
    let url = format!("http://{}", serve(router).await);
    let send = |size| Wire::Http2.client().post(&url).body(vec![7; size]).send();

    let echo = send(100_000).await.unwrap().bytes().await.unwrap();
    assert!(echo == vec![7; 100_000]);
    assert_eq!(send(100_001).await.unwrap().status(), 413);
}

#[tokio::test]
async fn a_request_holds_its_slot_until_its_response_ends() {
    let layer = InboundLayer::new().concurrency_limit(ConcurrencyLimitLayer::new(1));
    let router = two_routes().layer(layer);
    let call = |path| {
        let request = Request::post(path).body(Body::empty()).unwrap();
        router.clone().oneshot(request)
    };

    let unread = call("/a").await.unwrap();
    let refusal = call("/b").await.unwrap();
    assert_eq!(refusal.status(), 503);
    assert_eq!(refusal.headers()["retry-after"], "1");
    drop(unread);
    assert_eq!(call("/b").await.unwrap().status(), 200);
}
