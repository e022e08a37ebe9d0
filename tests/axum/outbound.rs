use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::IntoResponse;
use axum::routing::post;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{
    Backoff, CircuitBreakerLayer, Error, IdempotencyKeyLayer, RateLimitLayer, ReqwestService,
    Resilience, ResilienceLayer, RetryLayer, TimeoutLayer,
};

use crate::app::{allowance, hair_trigger, serve};
use crate::support::net::closed_port;
use crate::support::{clients, http1_client, ms, secs};
use crate::wire::{WIRES, Wire, chunks};

fn quick_retry() -> RetryLayer {
    RetryLayer::new().backoff(Backoff::constant(ms(1)))
}

fn quick() -> ResilienceLayer {
    ResilienceLayer::new().retry(quick_retry())
}

/// The URL of a proxy that sends every request to `backend` through `client`.
async fn proxy<S>(wire: Wire, client: S, backend: String) -> String
where
    S: Service<Request, Error = Error, Response: IntoResponse, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    let forward = move |State(client): State<S>, mut request: Request| {
        *request.uri_mut() = backend.parse().unwrap();
        *request.version_mut() = Default::default();
        client.oneshot(request)
    };
    let router = Router::new().fallback(forward).with_state(client);
    wire.origin(serve(router).await).await
}

#[tokio::test]
async fn a_client_in_the_state_shares_its_circuit_between_requests() {
    #[derive(Clone)]
    struct Shop {
        billing: Resilience<Client<HttpConnector, Body>>,
        url: String,
    }

    async fn checkout(State(shop): State<Shop>) -> Result<impl IntoResponse, Error> {
        let request = Request::post(shop.url).body(Body::from("order")).unwrap();
        shop.billing.oneshot(request).await
    }

    let billing = Upstream::new([201, 500]).serve().await.unwrap();
    let shop = Shop {
        billing: quick()
            .circuit_breaker(hair_trigger())
            .layer(http1_client()),
        url: billing.url("/charges"),
    };
    let address = serve(Router::new().route("/", post(checkout)).with_state(shop)).await;

    for expected in [201, 500, 503] {
        let request = Wire::Http1.client().post(format!("http://{address}"));
        assert_eq!(request.send().await.unwrap().status(), expected);
    }
    assert_eq!(billing.request_count(), 2);
    assert_eq!(billing.requests()[0].header("content-length"), Some("5"));
}

#[tokio::test]
async fn a_proxy_replays_the_incoming_body_and_streams_the_answer() {
    for wire in WIRES {
        for client in clients() {
            let answer = Reply::ok().body("first").then_stall();
            let backend = Upstream::new([503.into(), Reply::reset(), answer]);
            let backend = backend.serve().await.unwrap();
            let url = proxy(wire, quick().layer(client), backend.url("/")).await;
            let (body, whole) = chunks(32, 8192);

            let mut response = wire.client().put(url).body(body).send().await.unwrap();

            assert_eq!(response.chunk().await.unwrap().unwrap(), "first");
            assert_eq!(backend.request_count(), 3);
            assert!(backend.requests().iter().all(|sent| sent.body == whole));
        }
    }
}

#[tokio::test]
async fn the_five_layers_work_in_a_proxy() {
    for wire in WIRES {
        let backend = Upstream::new([Reply::lose_answer(), Reply::ok().body("done")]);
        let backend = backend.serve().await.unwrap();
        let client = ServiceBuilder::new()
            .layer(IdempotencyKeyLayer::new())
            .layer(quick_retry())
            .layer(CircuitBreakerLayer::new())
            .layer(RateLimitLayer::per_second(1000))
            .layer(TimeoutLayer::new(secs(20)))
            .service(http1_client());
        let url = proxy(wire, client, backend.url("/")).await;

        let response = wire.client().post(url).body("order").send().await.unwrap();

        assert_eq!(response.text().await.unwrap(), "done");
        let [first, second] = &backend.requests()[..] else {
            panic!("expected two requests");
        };
        assert_eq!(
            (&first.headers, &first.body),
            (&second.headers, &second.body)
        );
        assert_eq!(second.body, "order");
    }
}

#[tokio::test]
async fn a_proxy_can_send_through_reqwest_over_tls() {
    let backend = Upstream::new([503, 200]).serve().await.unwrap();
    let client = quick().layer(ReqwestService::new(Wire::TlsHttp2.client()));
    let origin = Wire::TlsHttp2.origin(backend.address()).await;
    let url = proxy(Wire::Http2, client, origin).await;
    let (body, whole) = chunks(4, 8192);

    let response = Wire::Http2.client().put(url).body(body).send().await;

    assert_eq!(response.unwrap().status(), 200);
    assert!(backend.requests()[1].body == whole);
}

#[tokio::test]
async fn a_proxy_sends_an_upload_past_the_cap_once_and_an_absent_body_not_at_all() {
    let backend = Upstream::new([503, 200]).serve().await.unwrap();
    let layer = ResilienceLayer::new().retry(quick_retry().replay_cap(10_000));
    let url = proxy(Wire::Http2, layer.layer(http1_client()), backend.url("/")).await;
    let (client, (body, whole)) = (Wire::Http2.client(), chunks(32, 8192));

    let upload = client.put(&url).body(body).send().await.unwrap();
    client.get(&url).send().await.unwrap();

    assert_eq!(upload.status(), 503);
    let requests = backend.requests();
    assert!(requests[0].body == whole);
    assert_eq!(requests[1].method, "GET");
    assert_eq!(requests[1].header("transfer-encoding"), None);
}

#[tokio::test]
async fn a_key_that_only_passes_through_a_proxy_does_not_make_a_post_repeatable() {
    let backend = Upstream::new([Reply::lose_answer(), Reply::ok()]);
    let backend = backend.serve().await.unwrap();
    let url = proxy(Wire::Http1, quick().layer(http1_client()), backend.url("/")).await;

    let request = Wire::Http1.client().post(url);
    let response = request.header("idempotency-key", "k").send().await.unwrap();

    assert_eq!(response.status(), 502);
    assert_eq!(backend.request_count(), 1);
}

#[tokio::test]
async fn errors_become_bare_gateway_statuses_and_never_a_429() {
    let (_held, closed) = closed_port();
    let silent = Upstream::new([Reply::hang()]).serve().await.unwrap();
    let healthy = Upstream::new([200]).serve().await.unwrap();
    let limited = quick().rate_limit(allowance(1).fail_fast());
    for (layer, backend, expected) in [
        (quick(), format!("http://{closed}/"), 502),
        (quick(), "/relative".to_owned(), 502),
        (quick().attempt_timeout(ms(50)), silent.url("/"), 504),
        (quick().deadline(ms(50)), silent.url("/"), 504),
        (
            quick().circuit_breaker(hair_trigger()),
            format!("http://{closed}/"),
            503,
        ),
        (limited, healthy.url("/"), 503),
    ] {
        let url = proxy(Wire::Http1, layer.layer(http1_client()), backend).await;
        let client = Wire::Http1.client();
        client.post(&url).send().await.unwrap();
        let response = client.post(&url).send().await.unwrap();

        assert_eq!(response.status(), expected);
        let mut names: Vec<_> = response
            .headers()
            .keys()
            .map(|name| name.as_str())
            .collect();
        names.sort_unstable();
        assert_eq!(names, ["content-length", "date"]);
        assert_eq!(response.text().await.unwrap(), "");
    }
}
