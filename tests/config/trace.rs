//! Compares layers by what they do with the same traffic, on paused time and with the same jitter.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::stream;
use http::{Method, Request};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Received, Reply, Upstream, seed_jitter};
use tower_steady::{Body, Cost, ResilienceLayer};

use crate::support::{ms, secs};

const CALLS: u32 = 120;

#[derive(Clone, Copy, Debug)]
pub enum Scenario {
    /// A third of the replies are faults of every kind.
    Faults,
    /// No faults, and latencies from 5 ms to 3 s.
    Healthy,
    /// Every reply is 503 from the first second to the sixth.
    Outage,
    /// As `Outage`, but after one second of 503s the requests hang.
    Stall,
    /// Half of the replies are 429 with `Retry-After`.
    Throttled,
}

pub const SCENARIOS: [Scenario; 5] = [
    Scenario::Faults,
    Scenario::Healthy,
    Scenario::Outage,
    Scenario::Stall,
    Scenario::Throttled,
];

#[track_caller]
pub fn assert_same(read: impl Fn() -> ResilienceLayer, built: impl Fn() -> ResilienceLayer) {
    for scenario in SCENARIOS {
        let (read, built) = (scenario.trace(&read), scenario.trace(&built));
        assert_same_trace(&read, &built, &format!("{scenario:?}"));
    }
}

#[track_caller]
pub fn assert_same_trace(read: &[String], built: &[String], context: &str) {
    for (read, built) in read.iter().zip(built) {
        assert_eq!(read, built, "{context}");
    }
    assert_eq!(read.len(), built.len(), "{context}");
}

impl Scenario {
    /// A line for each request that reached the upstream, then one for each caller's result.
    pub fn trace(self, layer: impl Fn() -> ResilienceLayer) -> Vec<String> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            seed_jitter(1);
            let (start, upstream) = (Instant::now(), self.upstream());
            let client = layer().layer(upstream.clone());
            let mut calls = Vec::new();
            for number in 0..CALLS {
                let call = client.clone().oneshot(request(number));
                let call = async move {
                    let result = match call.await.map(http::Response::into_parts) {
                        Ok((head, body)) => {
                            let body = body.collect().await.map(|body| body.to_bytes());
                            let body = body.map_err(|error| error.kind());
                            format!("{} {:?} {body:?}", head.status, head.headers)
                        }
                        Err(error) => error.to_string(),
                    };
                    format!("call {number} ended at {:?}: {result}", start.elapsed())
                };
                // A stalled gRPC stream has no time limit by default.
                calls.push(tokio::spawn(async {
                    timeout(secs(3600), call).await.unwrap_or("stalled".into())
                }));
                sleep(ms(100)).await;
            }
            let results = futures_util::future::try_join_all(calls).await.unwrap();
            let requests = upstream.requests().into_iter();
            requests
                .map(|request| describe(&request, start))
                .chain(results)
                .collect()
        })
    }

    fn upstream(self) -> Upstream {
        let (start, mut random) = (Instant::now(), StdRng::seed_from_u64(1));
        let grpc = Reply::ok().header("content-type", "application/grpc");
        let faults = [
            Reply::status(503),
            Reply::status(503).header("retry-after", "8"),
            Reply::lose_answer(),
            Reply::hang(),
            Reply::ok().body("part").then_stall(),
            Reply::ok().body("part").then_cut_off(),
            grpc.header("grpc-status", "10"),
        ];
        Upstream::from_fn(move |_| {
            let in_outage = (secs(1)..secs(6)).contains(&start.elapsed());
            match self {
                Self::Faults if random.random_ratio(1, 3) => {
                    faults.choose(&mut random).unwrap().clone()
                }
                Self::Healthy => Reply::ok().delay(ms(3000 / random.random_range(1..600))),
                Self::Stall if in_outage && start.elapsed() > secs(2) => Reply::hang(),
                Self::Outage | Self::Stall if in_outage => Reply::status(503),
                Self::Throttled if random.random_ratio(1, 2) => {
                    Reply::status(429).header("retry-after", "1")
                }
                _ => Reply::ok().delay(ms(250)),
            }
        })
    }
}

/// Mostly GETs to one host, with some of every other kind that a setting can single out.
fn request(number: u32) -> Request<Body> {
    let chunk = || Ok::<_, Infallible>(Frame::data(Bytes::from_static(&[0; 1024])));
    let streamed = || Body::new(StreamBody::new(stream::iter([chunk(), chunk()])));
    let (method, url, body) = match number % 12 {
        1 => (Method::POST, "http://a.test/v1/search", Body::empty()),
        3 => (
            Method::POST,
            "http://a.test/shop.Shop/GetItem",
            Body::empty(),
        ),
        5 => (Method::PUT, "http://a.test/upload", streamed()),
        7 => (Method::GET, "http://b.test/", Body::empty()),
        _ => (Method::GET, "http://a.test/", Body::empty()),
    };
    let mut request = Request::builder().method(method).uri(url);
    if url.contains("shop.Shop") {
        request = request.header("content-type", "application/grpc");
    }
    request
        .extension(Cost::of("tokens", 300))
        .body(body)
        .unwrap()
}

/// Header values are given by their length, since idempotency keys are random.
fn describe(request: &Received, start: Instant) -> String {
    let headers = request.headers.iter();
    let headers = Vec::from_iter(headers.map(|(name, value)| (name, value.len())));
    let (method, uri, at) = (&request.method, &request.uri, request.at - start);
    format!("{method} {uri} arrived at {at:?} with {headers:?}")
}
