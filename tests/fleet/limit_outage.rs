//! What a fleet's limiter asks of Redis, and what it does when there is no reply.

use std::sync::Arc;

use futures_util::{FutureExt, future::join_all};
use parking_lot::Mutex;
use redis::{Cmd, Pipeline, RedisFuture, Value, aio::ConnectionLike};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};
use tower_steady::{
    RateLimitLayer, ResilienceLayer, redis::Fleet, telemetry::EventKind, testing::Upstream,
};

use crate::{
    limit_rules::{call, request},
    redis_server::*,
    support::{URL, get, ms, secs},
};

type Events = Arc<Mutex<Vec<EventKind>>>;

pub fn watched(layer: RateLimitLayer) -> (RateLimitLayer, Events) {
    let events = Events::default();
    let seen = Arc::clone(&events);
    let layer = layer.on_event(move |event| {
        if matches!(
            event.kind(),
            EventKind::FleetUnreachable | EventKind::FleetRejoined
        ) {
            seen.lock().push(event.kind());
        }
    });
    (layer, events)
}

/// A connection to a server that never replies.
#[derive(Clone)]
struct Silent;

impl ConnectionLike for Silent {
    fn req_packed_command<'a>(&'a mut self, _: &'a Cmd) -> RedisFuture<'a, Value> {
        std::future::pending().boxed()
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        _: &'a Pipeline,
        _: usize,
        _: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        std::future::pending().boxed()
    }

    fn get_db(&self) -> i64 {
        0
    }
}

#[tokio::test(start_paused = true)]
async fn calls_go_on_at_the_local_share_after_a_bounded_delay() {
    let silent = || Fleet::redis(Silent, "shop");
    for (fleet, per_second) in [(silent(), 50), (silent().local_share(0.25), 125)] {
        let (layer, events) = watched(RateLimitLayer::per_second(500).fleet(fleet));
        let start = Instant::now();
        call(&layer, request(URL)).await.unwrap();
        assert!(
            start.elapsed() <= ms(500),
            "one timeout for a token, and one for pauses"
        );

        let start = Instant::now();
        let calls = join_all((0..per_second * 20).map(|_| call(&layer, request(URL)))).await;
        assert!(calls.iter().all(Result::is_ok));
        assert!(
            start.elapsed().abs_diff(secs(20)) < ms(200),
            "{:?}",
            start.elapsed()
        );
        assert_eq!(*events.lock(), [EventKind::FleetUnreachable]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_refuses_no_impatient_caller_within_the_share_and_is_reported_once() {
    let fleet = Fleet::redis(Silent, "shop").local_share(0.5);
    let (layer, events) = watched(
        RateLimitLayer::per_minute(1)
            .burst(10)
            .fail_fast()
            .fleet(fleet),
    );
    for url in ["http://one.test/", "http://two.test/"] {
        let calls = join_all((0..10).map(|_| call(&layer, request(url)))).await;
        assert_eq!(calls.iter().filter(|call| call.is_ok()).count(), 5);
    }
    assert_eq!(*events.lock(), [EventKind::FleetUnreachable]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn sharing_resumes_after_redis_stalls_or_fills_up() {
    let redis = Redis::start("").await;
    for (trouble, cure) in [
        ("CLIENT PAUSE 60000 WRITE", "CLIENT UNPAUSE"),
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
    ] {
        let fleet = Fleet::redis(redis.connect().await, "shop").timeout(secs(1));
        let (layer, events) = watched(RateLimitLayer::per_second(500).fleet(fleet));
        for (command, event) in [
            (trouble, EventKind::FleetUnreachable),
            (cure, EventKind::FleetRejoined),
        ] {
            redis.run::<()>(command).unwrap();
            eventually(async || {
                call(&layer, request(URL)).await.unwrap();
                events.lock().last() == Some(&event)
            })
            .await;
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_busy_client_makes_few_round_trips_and_an_idle_one_none() {
    let redis = Redis::start("").await;
    let fleet = Fleet::redis(redis.connect().await, "shop").timeout(secs(30));
    let layer = RateLimitLayer::per_second(100_000).burst(1000).fleet(fleet);
    let scripts = || {
        let stats: String = redis.run("INFO commandstats").unwrap();
        let (_, rest) = stats.split_once("cmdstat_evalsha:calls=").unwrap();
        rest.split(',').next().unwrap().parse::<u32>().unwrap()
    };
    for _ in 0..10_000 {
        call(&layer, request(URL)).await.unwrap();
    }
    sleep(ms(500)).await;
    let after_the_calls = scripts();
    assert!(after_the_calls < 500, "{after_the_calls} round trips");
    sleep(ms(500)).await;
    assert_eq!(scripts(), after_the_calls);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_shorter_than_the_timeout_does_not_hide_an_outage() {
    let limit = RateLimitLayer::per_second(500).fleet(Fleet::redis(Silent, "shop"));
    let client = ResilienceLayer::new()
        .deadline(ms(100))
        .rate_limit(limit)
        .layer(Upstream::new([200]));
    for call in 0..200 {
        let start = Instant::now();
        let result = client.clone().oneshot(get(URL)).await;
        assert!(result.is_ok() || call < 2, "call {call} failed");
        assert!(start.elapsed().is_zero() || call < 10, "call {call} waited");
        sleep(ms(50)).await;
    }
}
