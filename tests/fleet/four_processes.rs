//! Four real processes under one limit of 500 a second, through a crash of Redis.

use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tower_steady::{RateLimitLayer, redis::Fleet, telemetry::EventKind};

use crate::{
    limit_rules::{call, request},
    process::{self, Log, Process},
    redis_server::*,
    support::{URL, secs},
};

const LIMIT: f64 = 500.0;

#[derive(Serialize, Deserialize)]
struct Job {
    process: usize,
    redis: Vec<String>,
    /// The process and the time of each call.
    calls: Log,
    /// A process, and whether it is now sharing the limit.
    events: Log,
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn hold_the_limit_with_one_redis() {
    match process::job() {
        Some(job) => work(job).await,
        None => watch(&mut [Redis::start("").await]).await,
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn hold_the_limit_with_a_cluster() {
    match process::job() {
        Some(job) => work(job).await,
        None => watch(&mut start_cluster("").await).await,
    }
}

async fn work(job: Job) {
    let fleet = match &job.redis[..] {
        [url] => Fleet::redis(connect(url).await, "geocoder"),
        urls => Fleet::redis(connect_cluster(urls.to_vec()).await, "geocoder"),
    };
    let layer = RateLimitLayer::per_second(LIMIT as u64)
        .fleet(fleet.local_share(0.25))
        .on_event(move |event| match event.kind() {
            EventKind::FleetUnreachable => job.events.add(&(job.process, false)),
            EventKind::FleetRejoined => job.events.add(&(job.process, true)),
            _ => {}
        });
    // Unequal demand, which equal local shares could not serve.
    let workers = (0..[1, 4, 16, 64][job.process]).map(async |_| {
        loop {
            call(&layer, request(URL)).await.unwrap();
            job.calls.add(&(job.process, SystemTime::now()));
        }
    });
    join_all(workers).await;
}

async fn watch(redis: &mut [Redis]) {
    let directory = tempfile::tempdir().unwrap();
    let (calls, events) = (
        Log::new(&directory, "calls"),
        Log::new(&directory, "events"),
    );
    let mut processes: Vec<_> = (0..4)
        .map(|process| {
            Process::start(&Job {
                process,
                redis: urls(redis),
                calls: calls.clone(),
                events: events.clone(),
            })
        })
        .collect();
    let all_are_sharing = |sharing: bool| {
        let events = events.read::<(usize, bool)>();
        let last = |process| {
            events
                .iter()
                .rfind(|event| event.0 == process)
                .is_none_or(|event| event.1)
        };
        (0..4).all(|process| last(process) == sharing)
    };
    let has_called = |process| {
        calls
            .read::<(usize, SystemTime)>()
            .iter()
            .any(|call| call.0 == process)
    };
    eventually(async || (0..4).all(has_called)).await;
    expect_the_limit("sharing", &calls, processes.len()).await;

    redis.iter_mut().for_each(Redis::kill);
    eventually(async || all_are_sharing(false)).await;
    expect_the_limit("Redis down", &calls, processes.len()).await;

    for server in redis {
        server.start_again().await;
    }
    eventually(async || all_are_sharing(true)).await;
    expect_the_limit("Redis back", &calls, processes.len()).await;

    // Local shares would now add up to half of the limit.
    processes.truncate(2);
    expect_the_limit("two left", &calls, processes.len()).await;
}

/// No window may be 2% over. One must be less than 5% under: a busy machine can only lower a rate,
/// so a window that falls short is measured again.
async fn expect_the_limit(phase: &str, calls: &Log, processes: usize) {
    const WINDOW: Duration = secs(6);
    for _ in 0..20 {
        let start = SystemTime::now();
        sleep(WINDOW + secs(1) / 2).await;
        let mut counts = vec![0.0; 4];
        for (process, time) in calls.read::<(usize, SystemTime)>() {
            counts[process] += f64::from((start..start + WINDOW).contains(&time));
        }
        let rate = counts.iter().sum::<f64>() / WINDOW.as_secs_f64();
        println!("{phase}: {rate:.1} a second, from {counts:?}");
        assert!(rate <= LIMIT * 1.02, "{phase}: {rate} a second");
        if rate >= LIMIT * 0.95 {
            assert!(
                counts[..processes].iter().all(|&count| count > 100.0),
                "none is starved"
            );
            return;
        }
    }
    panic!("{phase}: the rate stayed more than 5% under the limit");
}
