//! 429s that have nothing to do with rate.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tower::Layer;
use tower_steady::ResilienceLayer;
use tower_steady::testing::{FaultLayer, Reply, Upstream};

use crate::provider::{ALGORITHMS, Plan, Says};
use crate::support::{URL, ms, secs};
use crate::workload::{self, BY_FEEDBACK, Client, Run};

const LATENCY: Duration = ms(10);

fn client(share: f64, seed: u64) -> impl Client {
    client_taking(LATENCY, share, seed)
}

/// A refusal is quick, however long an accepted call takes.
fn client_taking(latency: Duration, share: f64, seed: u64) -> impl Client {
    tower_steady::testing::seed_jitter(seed);
    let mut random = StdRng::seed_from_u64(seed);
    let reply = move |_: &_| {
        if random.random_bool(share) {
            Reply::status(429).delay(LATENCY)
        } else {
            Reply::ok().delay(latency)
        }
    };
    ResilienceLayer::new().layer(Upstream::from_fn(reply).counts_only())
}

#[track_caller]
fn assert_unharmed(run: &Run) {
    assert!(
        run.failed * 1000 <= run.latencies.len(),
        "{} failed",
        run.failed
    );
    assert_eq!(run.median(), LATENCY);
}

#[tokio::test(start_paused = true)]
async fn strays_do_not_slow_calls_that_arrive_at_any_rate() {
    for (gap, jobs) in [(secs(1), 1000), (ms(10), 5000), (ms(5), 20_000)] {
        assert_unharmed(&workload::arrivals(&client(0.02, jobs.into()), URL, gap, jobs).await);
    }
}

#[tokio::test(start_paused = true)]
async fn strays_do_not_slow_workers() {
    // Fifty workers make 5,000 calls a second.
    for (workers, jobs) in [(1, 2000), (50, 20_000), (200, 10_000)] {
        assert_unharmed(
            &workload::workers(&client(0.02, workers.into()), URL, workers, jobs).await,
        );
    }
}

#[tokio::test(start_paused = true)]
async fn one_stray_in_ten_does_not_collapse_the_rate() {
    assert_unharmed(&workload::arrivals(&client(0.1, 1), URL, ms(50), 3000).await);
    assert_unharmed(&workload::workers(&client(0.1, 2), URL, 20, 5000).await);
}

#[tokio::test(start_paused = true)]
async fn a_path_that_is_always_refused_does_not_slow_the_others() {
    let reply =
        |path: &str| Reply::status(if path == "/locked" { 429 } else { 200 }).delay(LATENCY);
    let client = ResilienceLayer::new()
        .layer(Upstream::from_fn(move |request| reply(request.uri.path())).counts_only());
    let locked = format!("{URL}locked");
    let (others, locked) = tokio::join!(
        workload::arrivals(&client, URL, ms(10), 3000),
        workload::arrivals(&client, &locked, ms(300), 100)
    );
    assert_unharmed(&others);
    assert_eq!(locked.failed, 100);
}

#[tokio::test(start_paused = true)]
async fn strays_do_not_keep_a_real_quota_from_being_used() {
    for algorithm in ALGORITHMS {
        for (limit, says) in [(1, Says::Nothing), (100, Says::Nothing), (100, Says::Ietf)] {
            let provider = Plan::per_second(limit, algorithm, says).start();
            let strays = FaultLayer::seeded(3).inject(0.02, 429);
            let client = ResilienceLayer::new().layer(strays.layer(provider.clone()));
            let run = workload::workers(&client, URL, 2 * limit, 1000.max(50 * limit)).await;
            BY_FEEDBACK.check(
                &format!("strays, {algorithm:?} {limit} {says:?}"),
                &run,
                provider.refused(),
                limit.into(),
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn strays_among_slow_answers_hold_nobody_back() {
    let run = workload::arrivals(&client_taking(secs(8), 0.02, 4), URL, ms(20), 3000).await;
    assert_eq!((run.failed, run.latencies[2850]), (0, secs(8)));
}
