//! An upstream loses half of its workers under steady load.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::Response;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until};
use tower::{Layer, ServiceExt, service_fn};
use tower_steady::{Body, ConcurrencyLimitLayer, ResilienceLayer};

use crate::support::{URL, get, ms, secs};

/// How long the upstream took, its own queue included.
#[derive(Clone, Copy)]
struct Served(Duration);

struct Measured {
    capacity_used: f64,
    p99_admitted: Duration,
    p99_with_queue: Duration,
}

/// Offers 80% of the full capacity at random times, and measures the 1,000 service times that
/// follow the loss.
async fn halve_capacity(
    limit: ConcurrencyLimitLayer,
    workers: u32,
    service_time: Duration,
    seed: u64,
) -> Measured {
    let pool = Arc::new(Semaphore::new(workers as usize));
    let upstream = service_fn({
        let pool = pool.clone();
        move |_| {
            let (pool, arrived) = (pool.clone(), Instant::now());
            async move {
                let _worker = pool.acquire().await;
                sleep(service_time).await;
                Ok::<_, Infallible>(
                    Response::builder()
                        .extension(Served(arrived.elapsed()))
                        .body(Body::empty())
                        .unwrap(),
                )
            }
        }
    });
    let client = ResilienceLayer::new()
        .concurrency_limit(limit)
        .layer(upstream);
    let loss = Instant::now() + service_time * 300;
    let end = loss + service_time * 1000;
    tokio::spawn(async move {
        sleep_until(loss).await;
        pool.acquire_many(workers / 2).await.unwrap().forget();
    });

    let mut random = SmallRng::seed_from_u64(seed);
    let (mut next, mut calls) = (Instant::now(), Vec::new());
    while next < end {
        next +=
            service_time.mul_f64(-(1.0 - random.random::<f64>()).ln() / (0.8 * f64::from(workers)));
        sleep_until(next).await;
        let (call, asked) = (client.clone().oneshot(get(URL)), Instant::now());
        calls.push(tokio::spawn(async move {
            let Served(served) = *call.await.ok()?.extensions().get()?;
            (loss..end)
                .contains(&Instant::now())
                .then_some((served, asked.elapsed()))
        }));
    }
    let (mut admitted, mut with_queue) = (Vec::new(), Vec::new());
    for call in calls {
        if let Some((served, in_all)) = call.await.unwrap() {
            admitted.push(served);
            with_queue.push(in_all);
        }
    }
    let p99 = |mut all: Vec<Duration>| {
        all.sort_unstable();
        all[all.len() * 99 / 100]
    };
    Measured {
        capacity_used: admitted.len() as f64 / f64::from(1000 * workers / 2),
        p99_admitted: p99(admitted),
        p99_with_queue: p99(with_queue),
    }
}

const CASES: [(u32, u64); 4] = [(20, 10), (6, 50), (64, 20), (10, 200)];

#[tokio::test(start_paused = true)]
async fn the_limit_follows_the_capacity_and_keeps_the_upstream_quick() {
    for (workers, millis) in CASES {
        let run = halve_capacity(ConcurrencyLimitLayer::adaptive(), workers, ms(millis), 1).await;
        println!(
            "{workers} x {millis} ms: used {:.3}, p99 {:?}",
            run.capacity_used, run.p99_admitted
        );
        assert!(run.capacity_used >= 0.9 && run.p99_admitted <= ms(3 * millis));
    }
}

#[tokio::test(start_paused = true)]
async fn with_a_short_wait_limit_callers_see_that_latency_too() {
    for (workers, millis) in CASES {
        let limit = ConcurrencyLimitLayer::adaptive().max_wait(ms(millis / 2));
        let run = halve_capacity(limit, workers, ms(millis), 2).await;
        println!(
            "{workers} x {millis} ms: used {:.3}, p99 {:?}",
            run.capacity_used, run.p99_with_queue
        );
        assert!(run.capacity_used >= 0.9 && run.p99_with_queue <= ms(3 * millis));
    }
}

#[tokio::test(start_paused = true)]
async fn overload_answers_bring_the_limit_down_to_what_the_upstream_accepts() {
    let pool = Arc::new(Semaphore::new(8));
    let upstream = service_fn(move |_| {
        let worker = pool.clone().try_acquire_owned();
        async move {
            sleep(ms(10)).await;
            let status = if worker.is_ok() { 200 } else { 503 };
            Response::builder().status(status).body(Body::empty())
        }
    });
    let client = ConcurrencyLimitLayer::adaptive()
        .max_wait(secs(600))
        .layer(upstream);
    let start = Instant::now();
    let answers = futures_util::future::join_all(
        (0..4000).map(|_| tokio::spawn(client.clone().oneshot(get(URL)))),
    )
    .await;
    let accepted = answers
        .into_iter()
        .flatten()
        .flatten()
        .filter(|response| response.status() == 200)
        .count();
    assert!(accepted >= 3600, "{accepted}");
    assert!(
        start.elapsed() <= ms(10) * 4000 / 8 * 5 / 4,
        "{:?}",
        start.elapsed()
    );
}
