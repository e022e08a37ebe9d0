use std::io;
use std::net::SocketAddr;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tower::{Layer, Service, ServiceBuilder, service_fn};
use tower_steady::testing::Upstream;
use tower_steady::{Body, BoxError, InboundLayer, ResilienceLayer};

use crate::app::{allowance, refused_for};
use crate::support::http1_client;
use crate::support::net::listen;
use crate::wire::{WIRES, Wire};

async fn serve<S, B>(service: S) -> SocketAddr
where
    S: Service<Request<Incoming>, Response = Response<B>, Future: Send> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let service = TowerToHyperService::new(service.clone());
            tokio::spawn(async move {
                let http = auto::Builder::new(TokioExecutor::new());
                _ = http.serve_connection(TokioIo::new(stream), service).await;
            });
        }
    });
    address
}

#[tokio::test]
async fn incoming_is_a_request_body_that_can_be_replayed() {
    for wire in WIRES {
        let backend = Upstream::new([503, 200]).serve().await.unwrap();
        let url = backend.url("/");
        let proxy = ServiceBuilder::new()
            .map_request(move |request: Request<Incoming>| {
                Request::put(&url).body(request.into_body()).unwrap()
            })
            .layer(ResilienceLayer::new())
            .service(http1_client());
        let url = wire.origin(serve(proxy).await).await;

        let response = wire.client().put(url).body("tea").send().await.unwrap();

        assert_eq!(response.status(), 200);
        assert_eq!(backend.requests()[1].body, "tea");
        assert_eq!(backend.requests()[1].header("content-length"), Some("3"));
    }
}

#[tokio::test]
async fn the_adapter_limits_a_plain_service_and_hides_its_errors() {
    let failing = service_fn(async |_: Request<Body>| {
        Err::<Response<String>, _>(io::Error::other("the password is wrong"))
    });
    let address = serve(InboundLayer::new().rate_limit(allowance(1)).layer(failing)).await;
    let send = || Wire::Http1.client().get(format!("http://{address}")).send();

    let response = send().await.unwrap();
    assert_eq!(response.status(), 500);
    assert_eq!(response.text().await.unwrap(), "");
    assert_eq!(send().await.unwrap().status(), 429);
}

#[tokio::test]
async fn the_refusal_of_a_services_own_call_is_not_passed_off_as_an_inbound_one() {
    let backend = Upstream::new([200]);
    let outbound = ResilienceLayer::new().rate_limit(allowance(1).fail_fast());
    let address = serve(InboundLayer::new().layer(outbound.layer(backend))).await;
    let send = || Wire::Http1.client().get(format!("http://{address}")).send();

    assert_eq!(send().await.unwrap().status(), 200);
    let response = send().await.unwrap();
    assert_eq!(response.status(), 503);
    assert_eq!(refused_for(&response), None);
}
