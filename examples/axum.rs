//! A reverse proxy with limits on the way in and the stack on the way out, between an embedded
//! client and an embedded backend.
//!
//! ```text
//! cargo run --example axum --features axum
//! ```

use std::net::Ipv4Addr;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::uri::{Authority, Scheme};
use axum::http::{StatusCode, Uri, Version, header};
use axum::response::{IntoResponse, Response};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{BoxError, InboundLayer, RateLimitLayer, Resilience, ResilienceLayer};

#[derive(Clone)]
struct Proxy {
    client: Resilience<Client<HttpConnector, Body>>,
    backend: Authority,
}

/// The request keeps its extensions, so the inbound deadline bounds the outbound call too.
async fn forward(State(proxy): State<Proxy>, mut request: Request) -> Response {
    let mut uri = request.uri().clone().into_parts();
    (uri.scheme, uri.authority) = (Some(Scheme::HTTP), Some(proxy.backend));
    let Ok(uri) = Uri::from_parts(uri) else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    *request.uri_mut() = uri;
    *request.version_mut() = Version::HTTP_11;
    request.headers_mut().remove(header::HOST);
    proxy.client.oneshot(request).await.into_response()
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let backend = Upstream::new([
        Reply::status(503),
        Reply::ok(),
        Reply::lose_answer(),
        Reply::hang(),
    ]);
    let backend = backend.serve().await?;
    let http = Client::builder(TokioExecutor::new()).build_http();

    let proxy = Proxy {
        client: ResilienceLayer::proxy().layer(http.clone()),
        backend: backend.address().to_string().parse()?,
    };
    let limits = InboundLayer::new()
        .deadline(Duration::from_secs(2))
        .rate_limit(RateLimitLayer::per_minute(3).burst(3));
    let app = Router::new()
        .fallback(forward)
        .layer(limits)
        .with_state(proxy);

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}/orders/1", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());

    for (method, story) in [
        ("PUT", "the backend fails once"),
        ("POST", "the backend acts, and its answer is lost"),
        ("PUT", "the backend hangs"),
        ("PUT", "one request too many"),
    ] {
        let request = Request::builder().method(method).uri(&url);
        let response = http.request(request.body(Body::from("tea"))?).await?;
        print!("{method}, {story}: {}", response.status());
        match response.headers().get(header::RETRY_AFTER) {
            Some(wait) => println!(", come back in {} s", wait.to_str()?),
            None => println!(),
        }
    }
    Ok(())
}
