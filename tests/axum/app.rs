use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::extract::Request;
use axum::middleware::{map_request, map_response};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use tower_steady::{CircuitBreakerLayer, DidNotAct, InboundLayer, RateLimitLayer};

use crate::support::net::listen;
use crate::support::secs;
use crate::wire::Wire;

/// Serves until the test's runtime ends.
pub async fn serve(router: Router) -> SocketAddr {
    let (listener, address) = listen().await;
    tokio::spawn(axum::serve(listener, router).into_future());
    address
}

/// A router behind an inbound layer. Answers that carry [`DidNotAct`] get a header that says so.
pub struct App {
    pub address: SocketAddr,
    wire: Wire,
    origin: String,
    handled: Arc<AtomicUsize>,
}

impl App {
    pub async fn start(wire: Wire, layer: InboundLayer, router: Router) -> Self {
        println!("on {wire:?}");
        let handled = Arc::<AtomicUsize>::default();
        let count = handled.clone();
        let router = router
            .layer(map_request(move |request: Request| {
                count.fetch_add(1, Ordering::Relaxed);
                async { request }
            }))
            .layer(layer)
            .layer(map_response(async |mut response: Response| {
                if response.extensions().get::<DidNotAct>().is_some() {
                    response.headers_mut().insert("did-not-act", 1.into());
                }
                response
            }));
        let address = serve(router).await;
        Self {
            address,
            wire,
            origin: wire.origin(address).await,
            handled,
        }
    }

    /// A POST on a connection of its own.
    pub fn post(&self, path: &str) -> reqwest::RequestBuilder {
        self.wire.client().post(format!("{}{path}", self.origin))
    }

    pub async fn status(&self, path: &str) -> u16 {
        self.post(path).send().await.unwrap().status().as_u16()
    }

    pub fn handled(&self) -> usize {
        self.handled.load(Ordering::Relaxed)
    }
}

/// The seconds to stay away, if the response is marked as a refusal. Only a refusal may name any.
pub fn refused_for(response: &reqwest::Response) -> Option<u64> {
    let wait = response.headers().get("retry-after");
    assert_eq!(
        wait.is_some(),
        response.headers().contains_key("did-not-act")
    );
    wait.map(|wait| wait.to_str().unwrap().parse().unwrap())
}

/// Allows this many requests in all, however long the test takes.
pub fn allowance(requests: u64) -> RateLimitLayer {
    RateLimitLayer::new(requests, secs(3600 * requests)).burst(requests)
}

/// Opens at the first failure, for the rest of the test.
pub fn hair_trigger() -> CircuitBreakerLayer {
    let breaker = CircuitBreakerLayer::new().consecutive_failures(1);
    breaker.open_for(secs(600))
}

pub fn stalled_upload() -> reqwest::Body {
    let start = stream::iter([io::Result::Ok("start")]);
    reqwest::Body::wrap_stream(start.chain(stream::pending()))
}
