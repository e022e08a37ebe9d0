//! The waits between attempts, when the server names none.

use std::{collections::HashSet, time::Duration};

use tower::Layer;
use tower_steady::{
    Backoff, Budget, CircuitBreakerLayer, Deadline, Jitter, RateLimitLayer, RequestPolicy,
    ResilienceLayer, RetryLayer,
    testing::{Reply, Upstream, seed_jitter},
};

use crate::fixtures::*;

/// The waits of one call that always fails, in milliseconds.
async fn waits(backoff: Backoff, retries: u32) -> Vec<u128> {
    let upstream = Upstream::new([503]);
    let layer = RetryLayer::new()
        .backoff(backoff)
        .max_retries(retries)
        .budget(Budget::unlimited());
    status(&layer.layer(upstream.clone()), get(URL)).await;
    upstream.gaps().iter().map(Duration::as_millis).collect()
}

#[tokio::test(start_paused = true)]
async fn exponential_waits_follow_base_factor_and_cap() {
    let plain = Backoff::exponential(ms(100)).jitter(Jitter::None);
    assert_eq!(waits(plain.clone(), 4).await, [100, 200, 400, 800]);
    assert_eq!(
        waits(plain.factor(5.0).cap(secs(3)), 5).await,
        [100, 500, 2500, 3000, 3000]
    );
}

#[tokio::test(start_paused = true)]
async fn constant_and_custom_schedules_are_exact() {
    assert_eq!(waits(Backoff::constant(ms(70)), 3).await, [70, 70, 70]);
    let custom = Backoff::custom(|retry| (retry < 3).then(|| ms(15) * retry));
    assert_eq!(waits(custom, 9).await, [15, 30]);
}

#[tokio::test(start_paused = true)]
async fn each_jitter_fills_its_own_range() {
    seed_jitter(1);
    let flat = Backoff::exponential(secs(1)).factor(1.0).cap(secs(4));
    for (backoff, low, high) in [
        (flat.clone(), 0, 1000),
        (flat.clone().jitter(Jitter::Proportional(0.2)), 800, 1200),
        (flat.jitter(Jitter::Decorrelated), 1000, 4000),
    ] {
        let waits = waits(backoff, 200).await;
        let margin = (high - low) / 10;
        assert!((low..low + margin).contains(waits.iter().min().unwrap()));
        assert!((high - margin..=high).contains(waits.iter().max().unwrap()));
        assert!(waits.iter().collect::<HashSet<_>>().len() > 100);
    }
}

#[tokio::test(start_paused = true)]
async fn two_hundred_waits_never_pass_the_cap() {
    for jitter in [
        Jitter::None,
        Jitter::Full,
        Jitter::Proportional(1.0),
        Jitter::Decorrelated,
    ] {
        let waits = waits(
            Backoff::exponential(ms(1))
                .factor(100.0)
                .cap(ms(10))
                .jitter(jitter),
            199,
        )
        .await;
        assert_eq!(waits.len(), 199);
        assert!(waits.iter().all(|wait| *wait <= 10), "{jitter:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_duration_setting_takes_its_least_and_the_maximum() {
    type Setting = fn(ResilienceLayer, Duration) -> ResilienceLayer;
    fn breaker() -> CircuitBreakerLayer {
        CircuitBreakerLayer::new().consecutive_failures(1)
    }
    /// For the settings that refuse zero.
    fn positive(it: Duration) -> Duration {
        it.max(Duration::from_nanos(1))
    }
    let settings: [Setting; 15] = [
        |layer, it| layer.deadline(positive(it)),
        |layer, it| layer.attempt_timeout(positive(it)),
        |layer, it| layer.idle_timeout(positive(it)),
        |layer, it| layer.upload_stall_timeout(positive(it)),
        |layer, it| layer.retry(RetryLayer::new().backoff(Backoff::exponential(it))),
        |layer, it| layer.retry(RetryLayer::new().backoff(Backoff::default().cap(it))),
        |layer, it| {
            layer.retry(
                RetryLayer::new().backoff(Backoff::constant(it).jitter(Jitter::Decorrelated)),
            )
        },
        |layer, it| layer.retry(RetryLayer::new().max_server_delay(it)),
        |layer, it| layer.circuit_breaker(breaker().open_for(it)),
        |layer, it| layer.circuit_breaker(breaker().open_for_growing(it, it)),
        |layer, it| layer.circuit_breaker(breaker().open_for(ms(1)).probe_timeout(positive(it))),
        |layer, it| layer.circuit_breaker(CircuitBreakerLayer::new().window_time(positive(it))),
        |layer, it| layer.circuit_breaker(breaker().slow_calls(positive(it), 0.5)),
        |layer, it| layer.rate_limit(RateLimitLayer::new(1, positive(it))),
        |layer, it| layer.rate_limit(RateLimitLayer::per_second(1).max_wait(it)),
    ];
    let on_the_request = |it| {
        let policy = RequestPolicy::new()
            .attempt_timeout(it)
            .idle_timeout(it)
            .upload_stall_timeout(it);
        (policy, Deadline::after(it))
    };

    let mut completed = 0;
    for extreme in [Duration::ZERO, Duration::MAX] {
        for (index, set) in settings.iter().enumerate() {
            let script = [
                Reply::status(503).delay(ms(1)),
                throttle("1"),
                trickle(2, ms(1)),
            ];
            let client = set(ResilienceLayer::new(), extreme).layer(Upstream::new(script));
            let mut request = upload(URL, trickle(2, ms(1))).await;
            if index == 0 {
                let (policy, deadline) = on_the_request(extreme);
                request = with(with(request, policy), deadline);
            }
            let whole_call =
                async { http_body_util::BodyExt::collect(call(&client, request).await?).await };
            completed += usize::from(matches!(
                tokio::time::timeout(secs(3600), whole_call).await,
                Ok(Ok(_))
            ));
        }
    }
    // The rest rightly end in a timeout or are still waiting.
    assert!(completed >= 20, "{completed}");
}

#[test]
#[should_panic(expected = "`factor` must be")]
fn a_factor_that_makes_no_sense_is_refused_by_name() {
    _ = Backoff::default().factor(f64::NAN);
}
