//! No request takes effect twice by default.

use http::Method;
use tower::Layer;
use tower_steady::{
    Phase, ReportExt, RequestPolicy, ResilienceLayer,
    StopReason::*,
    testing::{Reply, Upstream},
};

use crate::fixtures::*;

#[tokio::test(start_paused = true)]
async fn a_slow_post_is_committed_once_and_reported_as_possibly_processed() {
    let upstream = Upstream::new([Reply::ok().delay(secs(5))]);
    let client = ResilienceLayer::new()
        .attempt_timeout(secs(1))
        .layer(upstream.clone());

    let error = call(&client, post(URL, "order")).await.unwrap_err();
    assert_eq!(
        (error.phase(), ending(&error)),
        (Some(Phase::Attempt), (1, NotSafeToRepeat))
    );
    assert!(error.may_have_been_processed());
    assert_eq!(upstream.processed_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn only_idempotent_methods_are_repeated_after_a_lost_answer() {
    let safe =
        ["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE", "QUERY"].map(|method| (method, 2));
    for (method, attempts) in safe
        .into_iter()
        .chain(["POST", "PATCH", "LOCK"].map(|method| (method, 1)))
    {
        let client = quick_retry().layer(Upstream::new([Reply::lose_answer(), Reply::ok()]));
        let mut request = get(URL);
        *request.method_mut() = method.parse().unwrap();
        assert_eq!(
            call(&client, request).await.report().attempts(),
            attempts,
            "{method}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_is_repeated_only_if_it_never_arrived_or_was_asked_for_again() {
    for (first, attempts) in [
        (Reply::refuse(), 2),
        (Reply::status(429), 2),
        (Reply::status(425), 2),
        (Reply::status(500).header("x-should-retry", "true"), 2),
        (Reply::status(408), 1),
        (Reply::status(500), 1),
        (Reply::status(503).header("retry-after", "1"), 1),
        (Reply::reset(), 1),
    ] {
        let client = ResilienceLayer::new().layer(Upstream::new([first.clone(), Reply::ok()]));
        assert_eq!(
            call(&client, post(URL, "order")).await.report().attempts(),
            attempts,
            "{first:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_merely_passes_through_permits_nothing() {
    let client = ResilienceLayer::new().layer(Upstream::new([503, 200]));
    let request = with_header(post(URL, "order"), "idempotency-key", "from-a-caller");
    assert_eq!(ending(&call(&client, request).await), (1, NotSafeToRepeat));
}

#[tokio::test(start_paused = true)]
async fn posts_can_be_declared_repeatable_by_layer_rule_path_or_request() {
    let plain = RequestPolicy::new();
    for (layer, policy, attempts) in [
        (quick_retry().repeatable(), plain, 2),
        (
            quick_retry().repeatable_if(|head| head.method == Method::POST),
            plain,
            2,
        ),
        (
            quick_retry().repeatable_if(|head| head.method == Method::PATCH),
            plain,
            1,
        ),
        (quick_retry().idempotent("/v1/search"), plain, 2),
        (quick_retry().idempotent("/v1"), plain, 1),
        (quick_retry().idempotent("/search"), plain, 1),
        (quick_retry(), plain.repeatable(), 2),
        (quick_retry().repeatable(), plain.never_retry(), 1),
    ] {
        let request = with(post(format!("{URL}v1/search?q=shoes"), ""), policy);
        let outcome = call(&layer.layer(Upstream::new([503, 200])), request).await;
        assert_eq!(outcome.report().attempts(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn never_retry_holds_even_for_a_request_that_never_arrived() {
    let client = ResilienceLayer::new().layer(Upstream::new([Reply::refuse(), Reply::ok()]));
    let outcome = call(&client, with(get(URL), RequestPolicy::new().never_retry())).await;
    assert_eq!(ending(&outcome), (1, RetryDisabled));
}

#[tokio::test(start_paused = true)]
async fn the_report_remembers_a_possible_write_behind_a_final_refusal() {
    for (first, processed) in [(Reply::lose_answer(), true), (Reply::refuse(), false)] {
        for last in [throttle("3600"), Reply::refuse()] {
            let client = ResilienceLayer::new()
                .idempotency_keys()
                .layer(Upstream::new([first.clone(), last]));
            let report = call(&client, post(URL, "order")).await.report();
            assert_eq!(report.may_have_been_processed(), processed);
        }
    }
}
