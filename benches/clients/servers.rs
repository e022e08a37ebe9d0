//! The servers that the clients call.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Path};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tower_steady::{CircuitBreakerLayer, InboundLayer, RateLimitLayer};

use crate::shop::{self, Echo, ShopServer};

pub const CHUNK: usize = 64 * 1024;

/// The URL of each server.
pub struct Servers {
    pub http: String,
    /// The same routes, behind a deadline, a rate limit and a breaker.
    pub guarded: String,
    pub grpc: String,
    _thread: Runtime,
}

impl Servers {
    pub fn start() -> Self {
        let mut builder = Builder::new_multi_thread();
        let thread = builder.worker_threads(1).enable_all().build().unwrap();
        let limits = InboundLayer::new()
            .deadline(Duration::from_secs(60))
            .rate_limit(RateLimitLayer::per_second(10_000_000).burst(1_000_000))
            .circuit_breaker(CircuitBreakerLayer::new());
        Self {
            http: thread.block_on(serve(routes())),
            guarded: thread.block_on(serve(routes().layer(limits))),
            grpc: thread.block_on(serve_shop()),
            _thread: thread,
        }
    }
}

fn routes() -> Router {
    Router::new()
        .route("/echo", post(async |body: Bytes| body))
        .route(
            "/upload",
            post(async |body: Body| length(body).await.to_string()),
        )
        .route(
            "/download/{chunks}",
            get(async |Path(count): Path<usize>| chunks(count)),
        )
        .layer(DefaultBodyLimit::disable())
}

/// Serves on the current runtime, and returns the URL.
pub async fn serve(app: Router) -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let listener = listener.tap_io(|socket| socket.set_nodelay(true).unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

async fn serve_shop() -> String {
    let (incoming, url) = shop::listen().await;
    let shop = ShopServer::new(Echo).max_decoding_message_size(usize::MAX);
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(shop, incoming));
    url
}

/// Each chunk is new memory, as from a file, so that keeping one has its real cost.
pub fn chunks(count: usize) -> Body {
    let chunks = (0..count).map(|_| Ok::<_, Infallible>(vec![1; CHUNK]));
    Body::from_stream(tokio_stream::iter(chunks))
}

/// Reads a body to its end, keeping none of it.
pub async fn length<B>(mut body: B) -> usize
where
    B: http_body::Body<Data = Bytes, Error: std::fmt::Debug> + Unpin,
{
    let mut length = 0;
    while let Some(frame) = body.frame().await {
        length += frame.unwrap().data_ref().map_or(0, Bytes::len);
    }
    length
}
