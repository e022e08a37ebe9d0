//! The five layers stacked by hand behave as the preset does.

use std::time::Duration;

use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_steady::{
    CircuitBreakerLayer, ConcurrencyLimitLayer, ErrorKind, FallbackLayer, HedgeLayer,
    IdempotencyKeyLayer, Phase, RateLimitLayer, ReportExt, ResilienceLayer, RetryLayer,
    StopReason::*,
    TimeoutLayer,
    testing::{Reply, Upstream},
};

use crate::fixtures::*;

#[tokio::test]
async fn the_five_layers_charge_once_around_a_hyper_client() {
    let till = forgetful_till("idempotency-key").serve().await.unwrap();
    let client = ServiceBuilder::new()
        .layer(IdempotencyKeyLayer::new())
        .layer(RetryLayer::new())
        .layer(CircuitBreakerLayer::new())
        .layer(RateLimitLayer::per_second(50))
        .layer(TimeoutLayer::new(Duration::from_secs(10)))
        .service(http1_client());
    assert_eq!(
        ending(&call(&client, post(till.url("/"), "10")).await),
        (2, Succeeded)
    );
    assert_eq!(till.processed_count(), 1);
}

#[tokio::test]
async fn a_tuned_preset_charges_once_around_a_hyper_client() {
    let till = forgetful_till("idempotency-key").serve().await.unwrap();
    let tuned = ResilienceLayer::new()
        .deadline(Duration::from_secs(20))
        .attempt_timeout(Duration::from_secs(5))
        .idle_timeout(Duration::from_secs(30))
        .idempotency_keys()
        .rate_limit(RateLimitLayer::per_second(50).burst(10));
    assert_eq!(
        ending(&call(&tuned.layer(http1_client()), post(till.url("/"), "10")).await),
        (2, Succeeded)
    );
    assert_eq!(till.processed_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn every_pair_of_faults_ends_the_same_way_by_hand_and_in_the_preset() {
    let replies = [
        Reply::ok().body("fine"),
        Reply::status(404),
        Reply::status(409),
        Reply::status(503).body("down"),
        Reply::status(503).header("retry-after", "1"),
        throttle("3600"),
        Reply::refuse(),
        Reply::lose_answer(),
        Reply::hang(),
    ];
    let breaker = || {
        CircuitBreakerLayer::new()
            .consecutive_failures(3)
            .open_for(secs(60))
    };
    let limiter = || RateLimitLayer::per_second(5);

    macro_rules! account {
        ($layer:expr, $script:expr, $streamed:expr) => {{
            let upstream = Upstream::new($script.map(Reply::clone));
            let mut request = upload(URL, trickle(if $streamed { 2 } else { 0 }, ms(1))).await;
            *request.method_mut() = http::Method::POST;
            let (outcome, took) =
                timed(call(&Layer::layer(&$layer, upstream.clone()), request)).await;
            let report = outcome.report();
            assert_eq!(report.attempts() as usize, upstream.request_count());
            let result = outcome
                .map(|response| response.status())
                .map_err(|error| (error.kind(), error.phase()));
            (result, took, format!("{report:?}"))
        }};
    }
    for script in replies
        .iter()
        .flat_map(|first| replies.iter().map(move |second| [first, second]))
    {
        for streamed in [false, true] {
            let preset = ResilienceLayer::new()
                .deadline(secs(5))
                .attempt_timeout(secs(3))
                .idempotency_keys()
                .retry(quick_retry())
                .circuit_breaker(breaker())
                .rate_limit(limiter());
            let by_hand = ServiceBuilder::new()
                .layer(TimeoutLayer::whole_call(secs(5)))
                .layer(IdempotencyKeyLayer::new())
                .layer(quick_retry())
                .layer(breaker())
                .layer(limiter())
                .layer(TimeoutLayer::new(secs(3)));
            assert_eq!(
                account!(by_hand, script, streamed),
                account!(preset, script, streamed),
                "{script:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_stays_flat_through_several_layers() {
    let breaker = CircuitBreakerLayer::new().consecutive_failures(1);
    let client = IdempotencyKeyLayer::new()
        .layer(breaker.layer(TimeoutLayer::new(secs(1)).layer(Upstream::new([Reply::hang()]))));

    let error = call(&client, post(URL, "10")).await.unwrap_err();
    assert_eq!(
        (error.phase(), ending(&error)),
        (Some(Phase::Attempt), (1, RetryDisabled))
    );
    assert!(std::error::Error::source(&error).is_none());
    assert_eq!(
        call(&client, post(URL, "10")).await.unwrap_err().kind(),
        ErrorKind::CircuitOpen
    );
}

#[tokio::test(start_paused = true)]
async fn one_dependency_can_have_its_own_stack() {
    let layer = ResilienceLayer::new()
        .for_dependency("pay.test", ResilienceLayer::new().idempotency_keys());
    let client = layer.layer(forgetful_till("idempotency-key"));
    assert_eq!(
        ending(&call(&client, post("https://pay.test/", "10")).await),
        (2, Succeeded)
    );
    assert_eq!(
        ending(&call(&client, post(URL, "10")).await),
        (1, NotSafeToRepeat)
    );
    assert_eq!(layer.stats().attempts, 3);
}

#[test]
fn an_override_that_would_match_nothing_or_too_much_is_refused() {
    for dependency in ["https://a.test/graphql", "a.test/v1", "*.a.test"] {
        let set = || ResilienceLayer::new().for_dependency(dependency, ResilienceLayer::llm());
        let message = *std::panic::catch_unwind(set)
            .unwrap_err()
            .downcast::<String>()
            .unwrap();
        assert!(message.starts_with("`dependency` must"), "{message}");
    }
    let layer = ResilienceLayer::new().for_dependency("a.test/", ResilienceLayer::llm());
    assert!(layer.override_for("a.test").is_some());
}

/// `oneshot` makes the compiler look at the stack before it knows the request's type.
#[tokio::test(start_paused = true)]
async fn every_layer_stacks_in_the_documented_order_with_no_type_annotations() {
    let upstream = Upstream::new([503, 200]);
    let client = ServiceBuilder::new()
        .layer(TimeoutLayer::whole_call(secs(30)))
        .layer(IdempotencyKeyLayer::new())
        .layer(FallbackLayer::new())
        .layer(RetryLayer::new())
        .layer(HedgeLayer::new())
        .layer(CircuitBreakerLayer::new())
        .layer(RateLimitLayer::adaptive())
        .layer(ConcurrencyLimitLayer::new(5))
        .layer(RateLimitLayer::per_second(50).follow_server(false))
        .layer(TimeoutLayer::new(secs(5)))
        .service(upstream.clone());
    let response = client.oneshot(post(URL, "10")).await.unwrap();
    assert_eq!(
        (response.status().as_u16(), upstream.request_count()),
        (200, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn layers_that_take_any_body_infer_it_from_the_inner_service() {
    let mut client = ServiceBuilder::new()
        .layer(CircuitBreakerLayer::new())
        .layer(RateLimitLayer::per_second(50))
        .service_fn(async |request: http::Request<String>| {
            Ok::<_, BoxError>(http::Response::new(request.into_body()))
        });
    let ready = client.ready().await.map_err(|error| error.kind()).unwrap();
    assert_eq!(
        ready.call(http::Request::default()).await.unwrap().status(),
        200
    );
}
