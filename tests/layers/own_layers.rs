//! A user's layer between two of the crate's, or in the preset's slot.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use tokio::time::Instant;
use tower::util::{MapRequestLayer, service_fn};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{
    BoxError, CallInfo, CircuitBreakerLayer, CircuitState, Error, ErrorKind, IdempotencyKeyLayer,
    Phase, ReportExt, ResilienceLayer, RetryLayer, StopReason, TimeoutLayer,
};

use crate::fixtures::*;

type Post = Request<Full<Bytes>>;

#[tokio::test(start_paused = true)]
async fn it_reads_the_attempt_and_the_deadline() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    let note = MapRequestLayer::new(move |request: Post| {
        let call = CallInfo::current().unwrap();
        let deadline = call.deadline().unwrap().instant();
        noted.lock().unwrap().push((call.attempt(), deadline));
        request
    });
    let expected = |start| [1, 2, 3].map(|attempt| (attempt, start + secs(5)));

    let preset = ResilienceLayer::new()
        .deadline(secs(5))
        .each_attempt(note.clone());
    let start = Instant::now();
    status(&preset.layer(Upstream::new([503, 503, 200])), get(URL)).await;
    assert_eq!(std::mem::take(&mut *seen.lock().unwrap()), expected(start));

    let stacked = ServiceBuilder::new()
        .layer(TimeoutLayer::whole_call(secs(5)))
        .layer(RetryLayer::new())
        .map_request(|request: Post| request)
        .layer(CircuitBreakerLayer::new())
        .layer(note)
        .layer(TimeoutLayer::new(secs(1)))
        .service(Upstream::new([503, 503, 200]));
    let start = Instant::now();
    status(&stacked, get(URL)).await;
    assert_eq!(*seen.lock().unwrap(), expected(start));
    assert!(CallInfo::current().is_none());
}

#[tokio::test(start_paused = true)]
async fn its_refusal_is_local_and_unsent() {
    let layer = ResilienceLayer::new();
    let refuse = tower::filter::FilterLayer::new(|_: Post| -> Result<Post, BoxError> {
        Err(Error::refused("over budget").into())
    });
    let client = layer
        .clone()
        .each_attempt(refuse)
        .layer(Upstream::new([200]));
    for _ in 0..50 {
        let error = call(&client, get(URL)).await.unwrap_err();
        assert_eq!((error.kind(), error.attempts()), (ErrorKind::Refused, 0));
        assert!(!error.may_have_been_processed());
    }
    assert_eq!(
        layer.circuits().dependency(URL).state(),
        CircuitState::Closed
    );
    assert_eq!(layer.stats().retries, 0);
}

#[tokio::test(start_paused = true)]
async fn the_key_and_the_deadline_cross_it_and_a_buffer() {
    let upstream = Upstream::new([Reply::lose_answer(), Reply::hang()]);
    let client = ServiceBuilder::new()
        .layer(TimeoutLayer::whole_call(secs(5)))
        .layer(IdempotencyKeyLayer::new())
        .map_request(|request: Post| request)
        .buffer(8)
        .layer(RetryLayer::new())
        .service(upstream.clone());
    let (result, took) = timed(call(&client, post(URL, "pay"))).await;
    let error = result.unwrap_err();
    assert_eq!((error.phase(), took), (Some(Phase::Deadline), secs(5)));
    assert_eq!(ending(&error), (2, StopReason::Deadline));
    let sent = &upstream.requests()[1].headers["idempotency-key"];
    assert_eq!(error.report().idempotency_key(), Some(sent));
}

#[tokio::test(start_paused = true)]
async fn a_call_of_its_own_does_not_inherit_the_key() {
    let (issuer, upstream) = (Upstream::new([503]), Upstream::new([200]));
    let tokens = RetryLayer::new().layer(issuer.clone());
    let signing = service_fn(move |request: Post| {
        let (tokens, upstream) = (tokens.clone(), upstream.clone());
        async move {
            let fetch = with_header(post(URL, "token"), "idempotency-key", "another");
            assert_eq!(
                tokens.oneshot(fetch).await?.report().idempotency_key(),
                None
            );
            upstream.oneshot(request).await.map_err(BoxError::from)
        }
    });
    let client = ResilienceLayer::new().idempotency_keys().layer(signing);
    assert_eq!(
        ending(&call(&client, post(URL, "pay")).await),
        (1, StopReason::Succeeded)
    );
    assert_eq!(issuer.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_deadline_holds_when_it_abandons_a_call_of_its_own() {
    let nested = RetryLayer::new().layer(Upstream::new([Reply::hang()]));
    let stuck = service_fn(move |request: Post| {
        let nested = nested.clone();
        async move {
            _ = futures_util::FutureExt::now_or_never(nested.oneshot(get(URL)));
            Upstream::new([Reply::hang()]).oneshot(request).await
        }
    });
    let client = TimeoutLayer::whole_call(secs(5)).layer(stuck);
    let (result, took) = timed(call(&client, get(URL))).await;
    assert_eq!(result.unwrap_err().phase(), Some(Phase::Deadline));
    assert!((secs(5)..ms(5020)).contains(&took), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_it_makes_after_the_write_does_not_repeat_the_write() {
    for second in [Reply::status(429), Reply::refuse()] {
        let upstream = Upstream::new([Reply::ok(), second]);
        let below = CircuitBreakerLayer::new().layer(upstream.clone());
        let confirming = service_fn(move |request: Post| {
            let below = below.clone();
            async move {
                let _kept = (request.uri().clone(), request.headers().clone());
                call(&below, request).await?;
                call(&below, get(URL)).await
            }
        });
        let client = RetryLayer::new().layer(confirming);
        let report = call(&client, post(URL, "pay")).await.report();
        assert!(report.may_have_been_processed());
        assert_eq!((report.attempts(), upstream.processed_count()), (1, 1));
    }
}
