//! A faulty server, and callers of every kind.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::stream;
use http::{Method, Request, Version};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Reply, Server, Upstream};
use tower_steady::{
    Body, CircuitBreakerLayer, ConcurrencyLimitLayer, HedgeLayer, RateLimitLayer, Resilience,
    ResilienceLayer, RetryLayer,
};

use crate::support::{ms, secs};

const CALLERS: u64 = 64;

type Stack = Resilience<Client<HttpConnector, Body>>;

pub struct Traffic {
    pub server: Server,
    pub layer: ResilienceLayer,
    /// HTTP/1.1 and HTTP/2.
    clients: [Stack; 2],
}

impl Traffic {
    pub async fn start() -> Self {
        let mut random = SmallRng::seed_from_u64(1);
        let upstream = Upstream::from_fn(move |request| {
            let mut draw = random.random_range(0..2000);
            // A broken HTTP/2 connection fails dozens of calls, so it breaks less often.
            if request.version == Version::HTTP_2 && draw >= 54 && random.random_bool(0.9) {
                draw = u32::MAX;
            }
            match (request.uri.path(), draw) {
                ("/scarce", ..500) => Reply::status(429).header("retry-after-ms", "5"),
                (_, ..40) => Reply::status(503).body("busy"),
                (_, 40..50) => Reply::status(500).header("x-should-retry", "false"),
                (_, 50) => Reply::hang(),
                (_, 51) => Reply::refuse(),
                (_, 52) => Reply::ok().body("half").then_stall(),
                (_, 53) => Reply::status(503).body("half").then_stall(),
                (_, 54) => Reply::reset(),
                (_, 55) => Reply::lose_answer(),
                (_, 56) => Reply::ok().body("half").then_cut_off(),
                (_, 57) => Reply::ok().body("half").then_malformed(),
                _ => Reply::ok().body(request.body.clone()),
            }
        });
        let layer = ResilienceLayer::new()
            .deadline(secs(5))
            .attempt_timeout(ms(250))
            .idle_timeout(ms(100))
            .idempotency_keys()
            .retry(RetryLayer::new().replay_cap(1024))
            .circuit_breaker(CircuitBreakerLayer::new().open_for(ms(50)))
            .hedge(HedgeLayer::new())
            .rate_limit(
                RateLimitLayer::per_second(1_000_000)
                    .burst(100)
                    .max_wait(ms(100)),
            )
            .concurrency_limit(ConcurrencyLimitLayer::new(48));
        let clients = [false, true].map(|http2| {
            let mut connector = HttpConnector::new();
            connector.set_nodelay(true);
            let client = Client::builder(TokioExecutor::new())
                .http2_only(http2)
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(ms(200))
                .build(connector);
            layer.layer(client)
        });
        Self {
            server: upstream.counts_only().serve().await.unwrap(),
            layer,
            clients,
        }
    }

    /// Makes `count` calls, seeded from `first` on, and returns how many got a good answer.
    pub async fn send(&self, first: u64, count: u64) -> u64 {
        let callers = (0..CALLERS).map(|caller| {
            let (client, url) = (
                self.clients[caller as usize % 2].clone(),
                self.server.url(""),
            );
            tokio::spawn(async move {
                let mut answered = 0;
                for seed in (first + caller..first + count).step_by(CALLERS as usize) {
                    answered += u64::from(call(client.clone(), &url, seed).await.is_some());
                }
                answered
            })
        });
        join_all(callers)
            .await
            .into_iter()
            .map(Result::unwrap)
            .sum()
    }
}

async fn call(client: Stack, url: &str, seed: u64) -> Option<()> {
    let mut random = SmallRng::seed_from_u64(seed);
    let chunk = Bytes::from(format!("{seed:0300}"));
    // Four chunks are over the replay cap.
    let chunks = random.random_range(0..=4);
    let (method, body) = match chunks {
        0 => (Method::GET, Body::empty()),
        1 => (Method::POST, chunk.clone().into()),
        _ => {
            let frames = vec![chunk.clone(); chunks].into_iter().map(Frame::data);
            let frames = stream::iter(frames.map(Ok::<_, Infallible>));
            (Method::PUT, Body::new(StreamBody::new(frames)))
        }
    };
    // One credential is throttled, and the others must not feel it.
    let (path, credential) = match random.random_range(0..500) {
        0 => ("scarce", 100),
        other => ("echo", other % 100),
    };
    let request = Request::builder()
        .method(method)
        .uri(format!("{url}{path}"))
        .header("x-api-key", credential)
        .body(body);
    let whim = random.random_range(0..500);
    let whole = async {
        let response = match client.oneshot(request.unwrap()).await {
            Ok(response) => response,
            Err(error) => {
                // Without this, an open circuit would use up the run's calls.
                sleep(error.retry_after()?.min(secs(1))).await;
                return None;
            }
        };
        let wanted = response.status().is_success() && whim != 0;
        let echo = wanted.then_some(response)?.collect().await.ok()?;
        assert_eq!(echo.to_bytes(), chunk.repeat(chunks));
        Some(())
    };
    let patience = if whim == 1 { ms(0) } else { secs(60) };
    timeout(patience, whole).await.ok()?
}
