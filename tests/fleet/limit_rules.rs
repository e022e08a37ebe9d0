//! The same rules, for clones of a local limiter and for separate limiters in a fleet.
//!
//! Most rates here are so slow that real time adds no tokens.

use std::time::Duration;

use futures_util::future::join_all;
use http::Request;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt};
use tower_steady::{Cost, Error, ErrorKind, Rate, RateLimitLayer, redis::Fleet, testing::Upstream};

use crate::{
    redis_server::*,
    support::{URL, ms, secs},
};

const DAY: Duration = secs(24 * 3600);

pub fn request(url: &str) -> http::request::Builder {
    Request::get(url)
}

pub async fn call(layer: &RateLimitLayer, request: http::request::Builder) -> Result<(), Error> {
    let service = layer.layer(Upstream::new([200]));
    service
        .oneshot(request.body(String::new()).unwrap())
        .await
        .map(drop)
}

async fn spend(layer: &RateLimitLayer, cost: &Cost) -> Result<(), Error> {
    call(layer, request(URL).extension(cost.clone())).await
}

/// Makes three limiters that should act as one.
enum Kind {
    Local,
    Fleet(Box<dyn Fn(&str) -> Fleet>),
}

impl Kind {
    fn three(&self, make: impl Fn() -> RateLimitLayer) -> [RateLimitLayer; 3] {
        let name = rand::random::<u64>().to_string();
        let local = make();
        [(); 3].map(|()| match self {
            Self::Local => local.clone(),
            Self::Fleet(fleet) => make().fleet(fleet(&name).timeout(secs(30))),
        })
    }
}

#[tokio::test]
async fn a_local_limiter_keeps_the_rules() {
    check(Kind::Local).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_fleet_keeps_the_rules() {
    let redis = Redis::start("").await;
    let connection = redis.connect().await;
    check(Kind::Fleet(Box::new(move |name| {
        Fleet::redis(connection.clone(), name)
    })))
    .await;
    for key in redis.run::<Vec<String>>("KEYS *").unwrap() {
        assert!(!key.contains("secret") && !key.contains(".test"), "{key}");
        assert_ne!(
            redis.run::<i64>(&format!("PTTL {key}")).unwrap(),
            -1,
            "every key expires"
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_fleet_on_a_cluster_keeps_the_rules() {
    let nodes = start_cluster("").await;
    let connection = connect_cluster(urls(&nodes)).await;
    check(Kind::Fleet(Box::new(move |name| {
        Fleet::redis(connection.clone(), name)
    })))
    .await;
}

async fn check(kind: Kind) {
    a_crowd_gets_exactly_the_burst(&kind).await;
    random_costs_are_admitted_as_by_one_bucket(&kind).await;
    keys_are_apart(&kind).await;
    every_rate_holds_and_corrections_count(&kind).await;
    waiters_are_spaced_out_in_order(&kind).await;
    a_cancelled_waiter_leaves_its_turn_to_the_next(&kind).await;
    a_change_of_rate_grants_no_new_burst(&kind).await;
    extreme_rates_work(&kind).await;
}

async fn a_crowd_gets_exactly_the_burst(kind: &Kind) {
    let impatient: [fn(RateLimitLayer) -> RateLimitLayer; 3] = [
        |layer| layer.fail_fast(),
        |layer| layer.max_queue(0).max_wait(DAY),
        |layer| layer.max_wait(secs(60)),
    ];
    for impatient in impatient {
        let layers = kind.three(|| impatient(RateLimitLayer::new(24, DAY).burst(20)));
        let calls = layers
            .iter()
            .cycle()
            .take(90)
            .map(|layer| call(layer, request(URL)));
        let refusals: Vec<_> = join_all(calls)
            .await
            .into_iter()
            .filter_map(Result::err)
            .collect();
        assert_eq!(refusals.len(), 70);
        for refusal in refusals {
            assert_eq!(refusal.kind(), ErrorKind::RateLimited);
            assert!(refusal.retry_after().unwrap() > secs(3500));
        }
    }
}

async fn random_costs_are_admitted_as_by_one_bucket(kind: &Kind) {
    let mut random = StdRng::seed_from_u64(5);
    for _ in 0..50 {
        let (amount, burst) = (random.random_range(1..10), random.random_range(1..30));
        let make = || {
            RateLimitLayer::new(amount, DAY * 365)
                .burst(burst)
                .fail_fast()
        };
        let (layers, model) = (kind.three(make), make());
        for _ in 0..20 {
            let cost = Cost::new(random.random_range(0..12));
            let got = spend(&layers[random.random_range(0..3)], &cost).await;
            match (got, spend(&model, &cost).await) {
                (Ok(()), Ok(())) => {}
                // A process may not know all that the others spent, so it can name an earlier time.
                (Err(got), Err(model)) => {
                    assert!(got.retry_after() <= model.retry_after().map(|wait| wait + secs(60)))
                }
                (got, model) => panic!("{got:?} in place of {model:?}"),
            }
        }
    }
}

async fn keys_are_apart(kind: &Kind) {
    let one_a_day = || RateLimitLayer::new(1, DAY).fail_fast();
    let [a, b, _] = kind.three(one_a_day);
    assert!(call(&a, request("https://one.test/a")).await.is_ok());
    assert!(call(&b, request("https://ONE.test:443/b")).await.is_err());
    assert!(call(&b, request("https://two.test/")).await.is_ok());

    let [a, b, _] = kind.three(|| one_a_day().unkeyed());
    assert!(call(&a, request("https://one.test/")).await.is_ok());
    assert!(call(&b, request("https://two.test/")).await.is_err());

    let [a, b, _] =
        kind.three(|| one_a_day().key_by(|head| head.headers.get("authorization").cloned()));
    let from = |token| request(URL).header("authorization", token);
    assert!(call(&a, from("secret-1")).await.is_ok());
    assert!(call(&b, from("secret-1")).await.is_err());
    assert!(call(&b, from("secret-2")).await.is_ok());
}

async fn every_rate_holds_and_corrections_count(kind: &Kind) {
    let tokens = Rate::new(100, DAY * 365).burst(100).of("tokens");
    let [a, b, c] = kind.three(|| {
        RateLimitLayer::new(3, DAY)
            .burst(3)
            .and(tokens.clone())
            .fail_fast()
    });
    let estimate = Cost::of("tokens", 90);
    spend(&a, &estimate).await.unwrap();
    assert!(spend(&b, &Cost::of("tokens", 50)).await.is_err());
    estimate.correct("tokens", 10);
    eventually(async || spend(&b, &Cost::of("tokens", 50)).await.is_ok()).await;
    spend(&c, &Cost::of("tokens", 40)).await.unwrap();
    assert!(
        spend(&c, &Cost::new(1)).await.is_err(),
        "three requests were made"
    );
}

async fn waiters_are_spaced_out_in_order(kind: &Kind) {
    let layers = kind.three(|| RateLimitLayer::per_second(10));
    let start = Instant::now();
    let calls = layers.iter().cycle().take(12).map(async |layer| {
        call(layer, request(URL)).await.unwrap();
        start.elapsed()
    });
    let mut times = join_all(calls).await;
    assert!((0..3).all(|layer| times.iter().skip(layer).step_by(3).is_sorted()));
    times.sort();
    for (turn, time) in (0..).zip(times) {
        assert!(
            time + ms(1) >= ms(100) * turn,
            "turn {turn} came at {time:?}"
        );
    }
}

async fn a_cancelled_waiter_leaves_its_turn_to_the_next(kind: &Kind) {
    let [a, b, _] = kind.three(|| RateLimitLayer::new(1, DAY).max_wait(DAY + secs(60)));
    call(&a, request(URL)).await.unwrap();
    for _ in 0..3 {
        let waiting = timeout(ms(100), call(&b, request(URL))).await;
        assert!(
            waiting.is_err(),
            "a wait of two days would have been refused"
        );
    }
}

async fn a_change_of_rate_grants_no_new_burst(kind: &Kind) {
    let [a, b, _] = kind.three(|| RateLimitLayer::new(1, DAY).fail_fast());
    call(&a, request(URL)).await.unwrap();
    b.set_rates([Rate::new(2, DAY).burst(5)]);
    assert!(call(&b, request(URL)).await.is_err());
    b.set_rates([Rate::new(u64::MAX, DAY)]);
    sleep(ms(1)).await;
    call(&b, request(URL)).await.unwrap();
}

async fn extreme_rates_work(kind: &Kind) {
    let [a, b, _] = kind.three(|| RateLimitLayer::new(1, Duration::MAX).max_wait(secs(1)));
    call(&a, request(URL)).await.unwrap();
    assert!(call(&b, request(URL)).await.is_err());

    let fastest = || {
        RateLimitLayer::new(u64::MAX, Duration::from_nanos(1))
            .burst(u64::MAX)
            .max_wait(Duration::MAX)
    };
    for layer in kind.three(fastest) {
        spend(&layer, &Cost::new(u64::MAX)).await.unwrap();
        call(&layer, request(URL)).await.unwrap();
    }
}
