//! Tower's rules about readiness, and the promises about types.

use std::{
    future::Pending,
    task::{Context, Poll},
};

use futures_util::future::join_all;
use http::{Request, Response};
use http_body::Body as _;
use tower::{Layer, Service, ServiceBuilder, ServiceExt, buffer::Buffer, limit::ConcurrencyLimit};
use tower_steady::{
    CircuitBreakerLayer, ErrorKind, IdempotencyKeyLayer, Phase, RateLimitLayer, Resilience,
    ResilienceLayer, ResponseBody, TimeoutLayer,
    testing::{Reply, ReplyBody, Upstream},
};

use crate::fixtures::*;

/// Never becomes ready, or fails to.
#[derive(Clone)]
struct Unready {
    fails: bool,
}

impl<B> Service<Request<B>> for Unready {
    type Response = Response<ReplyBody>;
    type Error = BoxError;
    type Future = Pending<Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        if self.fails {
            Poll::Ready(Err("closed".into()))
        } else {
            Poll::Pending
        }
    }

    fn call(&mut self, _: Request<B>) -> Self::Future {
        panic!("called without being ready")
    }
}

#[tokio::test(start_paused = true)]
async fn every_attempt_uses_a_readied_service_and_leaves_no_permit_held() {
    macro_rules! check {
        ($($layer:expr),*) => {$(
            let flaky = || Upstream::new([503, 503, 200].map(|status| Reply::status(status).delay(ms(1))));
            let limited = ConcurrencyLimit::new(flaky(), 1);
            let over_limit = quick_retry().layer($layer.layer(limited.clone()));
            assert_eq!(join_all([URL; 3].map(|url| status(&over_limit, get(url)))).await, [200; 3]);
            let bare = tokio::time::timeout(secs(1), status(&limited, get(URL)));
            assert_eq!(bare.await, Ok(200));

            let over_buffer = quick_retry().layer($layer.layer(Buffer::new(flaky(), 1)));
            assert_eq!(join_all([URL; 3].map(|url| status(&over_buffer, get(url)))).await, [200; 3]);
        )*};
    }
    check!(
        quick_retry(),
        CircuitBreakerLayer::new(),
        TimeoutLayer::default(),
        IdempotencyKeyLayer::new(),
        RateLimitLayer::per_second(5),
        ResilienceLayer::new()
    );
}

#[tokio::test(start_paused = true)]
async fn no_permit_is_held_while_waiting_to_retry() {
    let limited = ConcurrencyLimit::new(Upstream::new([throttle("60"), Reply::ok()]), 1);
    tokio::spawn(call(&quick_retry().layer(limited.clone()), get(URL)));
    tokio::time::sleep(secs(1)).await;
    assert_eq!(timed(status(&limited, get(URL))).await, (200, secs(0)));
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_readiness_is_bounded() {
    for (layer, phase, limit) in [
        (
            ResilienceLayer::new().deadline(secs(1)),
            Phase::Deadline,
            secs(1),
        ),
        (ResilienceLayer::new(), Phase::Ready, secs(30)),
    ] {
        let (outcome, took) = timed(call(&layer.layer(Unready { fails: false }), get(URL))).await;
        let error = outcome.unwrap_err();
        assert_eq!((error.phase(), took), (Some(phase), limit));
        assert_eq!(
            (error.attempts(), error.may_have_been_processed()),
            (0, false)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_refuses_without_waiting_for_readiness_and_stays_usable() {
    let layer = ResilienceLayer::new();
    let mut inner = ConcurrencyLimit::new(Upstream::new([200]), 1);
    let mut client = layer.layer(inner.clone());
    ServiceExt::<Request<String>>::ready(&mut inner)
        .await
        .unwrap();

    layer.circuits().force_open();
    let (outcome, took) = timed((&mut client).oneshot(get(URL))).await;
    assert_eq!(
        (outcome.unwrap_err().kind(), took),
        (ErrorKind::CircuitOpen, secs(0))
    );

    layer.circuits().reset();
    drop(inner);
    assert_eq!(client.oneshot(get(URL)).await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_readiness_error_ends_the_call_with_its_cause() {
    let error = call(
        &ResilienceLayer::new().layer(Unready { fails: true }),
        get(URL),
    )
    .await
    .unwrap_err();
    assert_eq!(
        std::error::Error::source(&error).unwrap().to_string(),
        "closed"
    );
    assert_eq!(error.attempts(), 0);
}

#[tokio::test]
async fn the_service_and_its_body_are_easy_to_name_and_keep_their_traits() {
    fn shareable<T: Send + Sync + Unpin>(value: T) -> T {
        value
    }
    let upstream = Upstream::new([Reply::ok().body("12345")]);
    let client: Resilience<Upstream> = shareable(
        ServiceBuilder::new()
            .layer(ResilienceLayer::new())
            .service(upstream),
    );
    let body: ResponseBody<ReplyBody> =
        shareable(call(&client, get(URL)).await.unwrap().into_body());
    assert_eq!(body.size_hint().exact(), Some(5));
}
