//! Rates that the user sets, beside the server's quota.

use std::time::Duration;

use futures_util::future::join_all;
use http::Request;
use tokio::time::Instant;
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{
    ConcurrencyLimitLayer, Cost, Rate, RateLimitLayer, ResilienceLayer, RetryLayer,
};

use crate::provider::{ALGORITHMS, Plan, Says};
use crate::support::{URL, ms, secs};
use crate::workload::{self, BY_FEEDBACK, BY_HEADERS};

#[tokio::test(start_paused = true)]
async fn a_rate_that_the_user_set_is_a_ceiling() {
    // Neither a generous quota nor the end of a pause lets calls go faster.
    let generous = Reply::ok().header("ratelimit", "\"a\";r=100000;t=1");
    let refusal = Reply::status(429).header("retry-after", "3");
    let upstream = Upstream::new([refusal.clone(), refusal, generous]);
    let layer = ResilienceLayer::new().rate_limit(RateLimitLayer::per_second(10));
    assert_eq!(
        workload::workers(&layer.layer(upstream.clone()), URL, 20, 100)
            .await
            .failed,
        0
    );

    let gaps = upstream.gaps();
    assert!(gaps.iter().all(|&gap| gap >= ms(99)), "{gaps:?}");
    assert!(
        gaps[..2].iter().all(|&gap| gap >= secs(3)),
        "calls that were already queued ignored the pause"
    );
}

#[tokio::test(start_paused = true)]
async fn a_quota_below_the_users_rate_is_still_found() {
    for algorithm in ALGORITHMS {
        for (target, says) in [(BY_FEEDBACK, Says::Nothing), (BY_HEADERS, Says::OpenAi)] {
            let provider = Plan::per_second(30, algorithm, says).start();
            let client = ResilienceLayer::new()
                .rate_limit(RateLimitLayer::per_second(100))
                .layer(provider.clone());
            let run = workload::workers(&client, URL, 60, 1500).await;
            target.check(
                &format!("{algorithm:?}, {says:?}"),
                &run,
                provider.refused(),
                30.0,
            );
        }
    }
}

/// The time that 121 calls take under 120 requests and 6,000 tokens a minute.
async fn time_for_calls(estimate: u64, used: u64) -> Duration {
    let limits = RateLimitLayer::per_minute(120).and(Rate::per_minute(6000).of("tokens"));
    let client = ResilienceLayer::llm()
        .rate_limit(limits)
        .layer(Upstream::new([200]));
    let started = Instant::now();
    for _ in 0..121 {
        let cost = Cost::of("tokens", estimate);
        let request = Request::post(URL)
            .extension(cost.clone())
            .body(String::new())
            .unwrap();
        client.clone().oneshot(request).await.unwrap();
        cost.correct("tokens", used);
    }
    started.elapsed()
}

#[tokio::test(start_paused = true)]
async fn requests_and_tokens_are_limited_at_once_by_what_was_really_used() {
    for (estimate, used, seconds) in [
        (10, 10, 60),
        (100, 100, 120),
        (400, 100, 120),
        (10, 200, 240),
        (400, 10, 60),
    ] {
        let time = time_for_calls(estimate, used).await;
        assert!(
            time.abs_diff(secs(seconds)) <= secs(5),
            "{estimate} then {used}: {time:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn quotas_that_one_credential_has_for_each_model_can_be_kept_apart() {
    let upstream = Upstream::new([Reply::status(429).header("retry-after", "30"), Reply::ok()]);
    let limiter =
        RateLimitLayer::adaptive().quota_by(|head| head.extensions.get::<&str>().copied());
    let client = ResilienceLayer::llm().rate_limit(limiter).layer(upstream);
    let started = Instant::now();
    let waited = join_all(["large", "small", "large"].map(async |model| {
        let request = Request::post(URL)
            .extension(model)
            .body(String::new())
            .unwrap();
        client.clone().oneshot(request).await.unwrap();
        started.elapsed().as_secs()
    }));
    // The last call is the pause's first trial.
    let [refused, other_model, same_model] = waited.await[..] else {
        unreachable!()
    };
    assert!(refused >= 30, "{refused}");
    assert_eq!((other_model, same_model), (0, 3));
}

#[tokio::test(start_paused = true)]
async fn following_the_server_can_be_turned_off() {
    let upstream = Upstream::new([Reply::status(429).header("retry-after", "30"), Reply::ok()]);
    let client = RateLimitLayer::adaptive()
        .follow_server(false)
        .layer(upstream);
    let run = workload::workers(&client, URL, 1, 5).await;
    assert_eq!((run.failed, run.elapsed), (1, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_quota_is_found_from_behind_a_concurrency_limit() {
    for algorithm in ALGORITHMS {
        for (target, says) in [(BY_FEEDBACK, Says::Nothing), (BY_HEADERS, Says::Ietf)] {
            let provider = Plan::per_second(30, algorithm, says).start();
            let layer = ResilienceLayer::new().concurrency_limit(ConcurrencyLimitLayer::new(4));
            let run = workload::workers(&layer.layer(provider.clone()), URL, 60, 1500).await;
            target.check(
                &format!("behind a limit, {algorithm:?}, {says:?}"),
                &run,
                provider.refused(),
                30.0,
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn separate_layers_find_a_quota_as_the_preset_does() {
    for algorithm in ALGORITHMS {
        let provider = Plan::per_second(30, algorithm, Says::Nothing).start();
        let client = (RetryLayer::new(), RateLimitLayer::adaptive()).layer(provider.clone());
        let run = workload::workers(&client, URL, 60, 1500).await;
        BY_FEEDBACK.check(
            &format!("separate, {algorithm:?}"),
            &run,
            provider.refused(),
            30.0,
        );
    }
}
