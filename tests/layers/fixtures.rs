//! Shorthands for the tests of this area.

use std::{collections::HashMap, time::Duration};

use http::{Request, Response};
use tokio::time::Instant;
use tower::{Service, ServiceExt};
use tower_steady::{
    Backoff, Body, ReportExt, RetryLayer, StopReason,
    testing::{Reply, Upstream},
};

pub use crate::support::*;

/// One call on a clone of `service`.
pub fn call<S: Service<R> + Clone, R>(service: &S, request: R) -> tower::util::Oneshot<S, R> {
    service.clone().oneshot(request)
}

/// The status of a call that must get a response.
pub async fn status<S, R, B>(service: &S, request: R) -> u16
where
    S: Service<R, Response = Response<B>, Error: std::fmt::Debug> + Clone,
{
    call(service, request).await.unwrap().status().as_u16()
}

pub async fn timed<F: Future>(future: F) -> (F::Output, Duration) {
    let start = Instant::now();
    (future.await, start.elapsed())
}

/// How many attempts a call made, and why it made no more.
pub fn ending(outcome: &impl ReportExt) -> (u32, StopReason) {
    let report = outcome.report();
    (report.attempts(), report.stop_reason())
}

/// Three retries, exactly 10 ms apart.
pub fn quick_retry() -> RetryLayer {
    RetryLayer::new().backoff(Backoff::constant(ms(10)))
}

pub fn with<B>(
    mut request: Request<B>,
    extension: impl Clone + Send + Sync + 'static,
) -> Request<B> {
    request.extensions_mut().insert(extension);
    request
}

pub fn with_header<B>(mut request: Request<B>, name: &'static str, value: &str) -> Request<B> {
    request.headers_mut().insert(name, value.parse().unwrap());
    request
}

pub fn throttle(retry_after: &str) -> Reply {
    Reply::status(429).header("retry-after", retry_after)
}

/// A 200 whose body is `count` chunks, each after a pause.
pub fn trickle(count: usize, pause: Duration) -> Reply {
    (0..count).fold(Reply::ok(), |reply, _| reply.pause(pause).body("."))
}

/// A PUT that streams the chunks, pauses, trailers and faults of `body`.
pub async fn upload(url: impl AsRef<str>, body: Reply) -> Request<Body> {
    let body = Upstream::new([body])
        .oneshot(get(URL))
        .await
        .unwrap()
        .into_body();
    Request::put(url.as_ref()).body(Body::new(body)).unwrap()
}

/// A payment service that charges once for each key, and loses its answer to every new charge.
pub fn forgetful_till(key_header: &'static str) -> Upstream {
    let mut receipts = HashMap::new();
    Upstream::from_fn(move |request| {
        let key = request.header(key_header).map(str::to_owned);
        if let Some(receipt) = key.as_ref().and_then(|key| receipts.get(key)) {
            return Reply::ok()
                .body(format!("charge {receipt}"))
                .processed(false);
        }
        if let Some(key) = key {
            receipts.insert(key, receipts.len() + 1);
        }
        Reply::lose_answer()
    })
}
