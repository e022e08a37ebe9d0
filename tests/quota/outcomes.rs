//! Workers against a quota that the client was not told. `--nocapture` prints the figures.

use tokio::time::sleep;
use tower::Layer;
use tower_steady::ResilienceLayer;

use crate::provider::Algorithm::{FixedWindow, LeakyBucket, SlidingWindow, TokenBucket};
use crate::provider::{ALGORITHMS, Plan, Says};
use crate::support::{URL, ms, secs};
use crate::workload::{self, BY_FEEDBACK, BY_HEADERS, Target};

async fn meets(target: Target, plan: Plan, workers: u32, jobs: u32) {
    let provider = plan.start();
    let client = ResilienceLayer::new().layer(provider.clone());
    let run = workload::workers(&client, URL, workers, jobs).await;
    let per_second = f64::from(plan.limit) / plan.window.as_secs_f64();
    target.check(
        &format!("{workers} workers, {plan:?}"),
        &run,
        provider.refused(),
        per_second,
    );
}

/// Two workers and fifty jobs for each call that a window allows.
async fn meets_in_proportion(target: Target, plan: Plan) {
    meets(target, plan, 2 * plan.limit, 50 * plan.limit).await;
}

macro_rules! quotas {
    ($($module:ident: $algorithm:ident $limit:literal,)*) => {$(
        mod $module {
            use super::*;

            #[tokio::test(start_paused = true)]
            async fn is_found_from_bare_refusals() {
                meets_in_proportion(BY_FEEDBACK, Plan::per_second($limit, $algorithm, Says::Nothing)).await;
            }

            #[tokio::test(start_paused = true)]
            async fn is_kept_to_when_advertised() {
                meets_in_proportion(BY_HEADERS, Plan::per_second($limit, $algorithm, Says::Ietf)).await;
            }
        }
    )*};
}

quotas! {
    a_fixed_window_of_1: FixedWindow 1,
    a_fixed_window_of_100: FixedWindow 100,
    a_fixed_window_of_5000: FixedWindow 5000,
    a_sliding_window_of_1: SlidingWindow 1,
    a_sliding_window_of_100: SlidingWindow 100,
    a_sliding_window_of_5000: SlidingWindow 5000,
    a_token_bucket_of_1: TokenBucket 1,
    a_token_bucket_of_100: TokenBucket 100,
    a_token_bucket_of_5000: TokenBucket 5000,
}

#[tokio::test(start_paused = true)]
async fn other_header_formats_do_as_well() {
    for algorithm in ALGORITHMS {
        for says in [Says::Milliseconds, Says::OpenAi] {
            meets_in_proportion(BY_HEADERS, Plan::per_second(30, algorithm, says)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_is_found_from_retry_after_alone() {
    for algorithm in ALGORITHMS {
        meets_in_proportion(
            BY_FEEDBACK,
            Plan::per_second(30, algorithm, Says::RetryAfter),
        )
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_phase_of_the_window_and_the_latency_do_not_matter() {
    for (phase, latency) in [(0.2, 3), (0.55, 35), (0.8, 90)] {
        let plan = Plan {
            phase,
            latency: ms(latency),
            ..Plan::per_second(40, FixedWindow, Says::Nothing)
        };
        meets_in_proportion(BY_FEEDBACK, plan).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_bucket_with_little_room_is_fed_evenly() {
    for size in [1, 5] {
        meets(
            BY_FEEDBACK,
            Plan::per_second(40, LeakyBucket(size), Says::Nothing),
            80,
            4000,
        )
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_per_minute_is_found_by_one_worker_or_many() {
    for algorithm in ALGORITHMS {
        for (target, says) in [(BY_FEEDBACK, Says::Nothing), (BY_HEADERS, Says::OpenAi)] {
            let plan = Plan {
                window: secs(60),
                ..Plan::per_second(90, algorithm, says)
            };
            meets(target, plan, 1, 1500).await;
            // A reset counts from the answer, so a slow answer stretches each window by its time.
            let target = Target {
                used: target.used * 60.0 / 64.0,
                ..target
            };
            meets(
                target,
                Plan {
                    work: secs(4),
                    ..plan
                },
                50,
                1500,
            )
            .await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_arrive_faster_than_the_quota_all_get_their_turn() {
    for algorithm in ALGORITHMS {
        let provider = Plan::per_second(40, algorithm, Says::Nothing).start();
        let client = ResilienceLayer::new().layer(provider.clone());
        let run = workload::arrivals(&client, URL, ms(16), 3000).await;
        BY_FEEDBACK.check(&format!("{algorithm:?}"), &run, provider.refused(), 40.0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_rate_follows_a_quota_that_grows_and_shrinks() {
    for algorithm in ALGORITHMS {
        let provider = Plan::per_second(20, algorithm, Says::Nothing).start();
        let client = ResilienceLayer::new().layer(provider.clone());
        let work =
            tokio::spawn(async move { workload::workers(&client, URL, 40, u32::MAX).await.failed });
        for limit in [20, 80, 10] {
            provider.set_limit(limit);
            sleep(secs(40)).await;
            let before = (provider.accepted(), provider.refused());
            sleep(secs(30)).await;
            let (accepted, refused) = (
                provider.accepted() - before.0,
                provider.refused() - before.1,
            );
            assert!(
                accepted >= limit * 24 && refused <= accepted / 9,
                "{algorithm:?} {limit}: {accepted}, {refused}"
            );
        }
        work.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_batch_does_not_spend_its_time_learning() {
    for (workers, phase) in [(10, 0.0), (50, 0.3), (50, 0.7)] {
        let plan = Plan {
            phase,
            latency: ms(2),
            work: ms(50),
            ..Plan::per_second(80, FixedWindow, Says::Nothing)
        };
        meets(BY_FEEDBACK, plan, workers, 1000).await;
    }
}

/// The first window closes on a few seconds of calls, and stays closed for long enough to be probed.
#[tokio::test(start_paused = true)]
async fn a_probe_of_a_closed_window_does_not_lower_the_rate() {
    for (limit, workers, work) in [(36, 10, 2500), (20, 12, 1500), (14, 10, 1000)] {
        let provider = Plan {
            window: secs(60),
            work: ms(work),
            phase: 0.0,
            ..Plan::per_second(limit, FixedWindow, Says::Nothing)
        }
        .start();
        let client = ResilienceLayer::new().layer(provider);
        let run = workload::workers(&client, URL, workers, 10 * limit).await;
        assert!(
            run.failed == 0 && run.elapsed < secs(12 * 60),
            "{limit}: {} failed, {:?}",
            run.failed,
            run.elapsed
        );
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_get_no_turn_at_a_real_quota_are_not_sent() {
    for algorithm in ALGORITHMS {
        for says in [Says::Nothing, Says::RetryAfter, Says::Ietf] {
            let provider = Plan::per_second(2, algorithm, says).start();
            let client = ResilienceLayer::new().layer(provider.clone());
            // Three times the quota, until long after the queue has reached the wait limit.
            let run = workload::arrivals(&client, URL, ms(167), 4000).await;
            let (accepted, refused) = (provider.accepted(), provider.refused());
            assert!(
                run.failed > 1000 && refused <= accepted / 9,
                "{algorithm:?}, {says:?}: {accepted} accepted, {refused} refused"
            );
        }
    }
}
