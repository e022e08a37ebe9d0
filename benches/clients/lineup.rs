//! Each client, bare and with the stack. Where they can, the two share their connections.

use std::fmt::Debug;
use std::sync::Arc;

use axum::Router;
use axum::response::IntoResponse;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use tonic::transport::Channel;
use tower::{Layer, Service, ServiceExt};
use tower_steady::ResilienceLayer;

use crate::servers::{Servers, length, serve};
use crate::shop::{Item, ShopClient};

/// Sends a body to be echoed, and gives the length of the answer.
pub type Echo = Arc<dyn Fn(Bytes) -> BoxFuture<'static, usize> + Send + Sync>;

/// An [`Echo`] that gives each call its own clones of the named values.
macro_rules! echo {
    ($($held:ident),+ => |$body:ident| $call:expr) => {
        Arc::new(move |$body: Bytes| -> BoxFuture<'static, usize> {
            $(let $held = $held.clone();)+
            Box::pin(async move { $call })
        }) as Echo
    };
}

pub async fn all(servers: &Servers) -> [(&'static str, [Echo; 2]); 5] {
    let (client, stack) = (hyper_client(), ResilienceLayer::new());
    let forwarder = hyper_client();
    let proxies = [
        serve(proxy(forwarder.clone(), &servers.http)).await,
        serve(proxy(stack.layer(forwarder), &servers.http)).await,
    ];
    let hyper = [
        post(client.clone(), &servers.http),
        post(stack.layer(client.clone()), &servers.http),
    ];
    let inbound = [&servers.http, &servers.guarded];
    [
        ("hyper", hyper),
        ("reqwest", reqwest(&servers.http)),
        ("tonic", tonic(&servers.grpc)),
        (
            "axum, reverse proxy",
            proxies.map(|url| post(client.clone(), &url)),
        ),
        (
            "axum, inbound",
            inbound.map(|url| post(client.clone(), url)),
        ),
    ]
}

pub fn hyper_client<B: http_body::Body<Data: Send> + Send>() -> Client<HttpConnector, B> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    Client::builder(TokioExecutor::new()).build(connector)
}

fn echo_uri(server: &str) -> Uri {
    format!("{server}/echo").parse().unwrap()
}

fn post<S, R>(client: S, server: &str) -> Echo
where
    S: Service<Request<Full<Bytes>>, Response = Response<R>, Error: Debug, Future: Send>,
    S: Clone + Send + Sync + 'static,
    R: http_body::Body<Data = Bytes, Error: Debug> + Send + Unpin,
{
    let uri = echo_uri(server);
    echo!(client, uri => |body| {
        let request = Request::post(uri).body(Full::new(body)).unwrap();
        let answer = client.oneshot(request).await.unwrap().into_body();
        length(answer).await
    })
}

fn proxy<S>(client: S, server: &str) -> Router
where
    S: Service<axum::extract::Request, Response: IntoResponse, Error: Debug, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    let uri = echo_uri(server);
    Router::new().fallback(move |mut request: axum::extract::Request| async move {
        *request.uri_mut() = uri;
        client.oneshot(request).await.unwrap().into_response()
    })
}

struct Empty;

#[async_trait::async_trait]
impl Middleware for Empty {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut http::Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        next.run(request, extensions).await
    }
}

/// The bare client has one middleware that does nothing.
fn reqwest(server: &str) -> [Echo; 2] {
    #[allow(
        deprecated,
        reason = "reqwest needs some provider, though nothing here uses TLS"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let bare = ClientBuilder::new(client.clone()).with(Empty).build();
    let stack = ClientBuilder::new(client)
        .with(ResilienceLayer::new())
        .build();
    let url = Arc::new(reqwest::Url::parse(&echo_uri(server).to_string()).unwrap());
    macro_rules! post {
        ($client:ident) => {{
            let url = url.clone();
            echo!($client, url => |body| {
                let response = $client.post((*url).clone()).body(body).send().await;
                length(reqwest::Body::from(response.unwrap())).await
            })
        }};
    }
    [post!(bare), post!(stack)]
}

fn tonic(server: &str) -> [Echo; 2] {
    let bare = Channel::from_shared(server.to_owned())
        .unwrap()
        .connect_lazy();
    let stack = ResilienceLayer::new()
        .idempotent("shop.Shop")
        .layer(bare.clone());
    macro_rules! get_item {
        ($channel:ident) => {
            echo!($channel => |picture| {
                let mut client = ShopClient::new($channel).max_decoding_message_size(usize::MAX);
                let item = Item { picture, ..Item::default() };
                client.get_item(item).await.unwrap().get_ref().picture.len()
            })
        };
    }
    [get_item!(bare), get_item!(stack)]
}
