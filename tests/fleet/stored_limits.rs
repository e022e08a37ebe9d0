//! A fleet shares its limits with processes of release 0.1.0, whose keys are in `fixtures/`.

use std::hash::Hash;

use http::HeaderValue;
use redis::AsyncCommands;
use tower::{Layer, ServiceExt};
use tower_steady::{
    Cost, ErrorKind, Rate, RateLimitLayer,
    redis::Fleet,
    testing::{Reply, Upstream},
};

use crate::{
    limit_rules::{call, request},
    redis_server::*,
    support::{URL, secs},
};

/// A name and a value on each line, as release 0.1.0 wrote them for the cases below on x86-64.
const KEYS: &str = include_str!("fixtures/fleet-keys.txt");

#[derive(Clone, Hash)]
enum Plan {
    #[expect(dead_code, reason = "it makes the other variant's number 1")]
    Free,
    Paid {
        seats: u16,
    },
}

fn one_a_day() -> RateLimitLayer {
    RateLimitLayer::new(1, secs(24 * 3600)).fail_fast()
}

fn keyed_by(key: impl Hash + Clone + Send + Sync + 'static) -> RateLimitLayer {
    one_a_day().key_by(move |_| key.clone())
}

/// A fleet's name, a limit that one request uses up, and that request.
fn limits() -> Vec<(&'static str, RateLimitLayer, http::request::Builder)> {
    let units = one_a_day();
    let rate = |amount| Rate::new(amount, secs(3600)).of("Tokens");
    units.set_rates([rate(1), rate(2)]);
    let header = Some(HeaderValue::from_static("acme"));
    vec![
        ("host", one_a_day(), request("https://Shop.test:8443/a")),
        ("hostless", one_a_day(), request("/a")),
        ("unkeyed", one_a_day().unkeyed(), request(URL)),
        (
            "units",
            units,
            request(URL).extension(Cost::of("tokens", 1)),
        ),
        ("text", keyed_by("café"), request(URL)),
        ("header", keyed_by(header), request(URL)),
        ("bytes", keyed_by(vec![1_u8, 2, 3]), request(URL)),
        (
            "numbers",
            keyed_by((1_u8, -2_i32, 3_u64, 4_usize, 5_u128, true, 'x')),
            request(URL),
        ),
        ("enum", keyed_by(Plan::Paid { seats: 300 }), request(URL)),
    ]
}

/// A fleet's name, a limiter, and a request whose 429 pauses it.
fn pauses() -> Vec<(&'static str, RateLimitLayer, http::request::Builder)> {
    let adaptive = || RateLimitLayer::adaptive().fail_fast();
    let bearer = || request(URL).header("authorization", "Bearer sk_1");
    let two = request("http://upstream.test/?api_key=sk_2").header("x-api-key", "sk_3");
    vec![
        ("anonymous", adaptive(), request(URL)),
        ("bearer", adaptive(), bearer()),
        ("two-credentials", adaptive(), two),
        ("model", adaptive().quota_by(|_| "large"), bearer()),
    ]
}

async fn join(redis: &Redis, name: &str, layer: RateLimitLayer) -> RateLimitLayer {
    layer.fleet(Fleet::redis(redis.connect().await, name).timeout(secs(30)))
}

/// Uses up every limit and starts every pause, and returns the names of the keys.
async fn write_keys(redis: &Redis) -> Vec<String> {
    for (name, layer, request) in limits() {
        call(&join(redis, name, layer).await, request)
            .await
            .unwrap();
    }
    for (name, layer, request) in pauses() {
        let provider = Upstream::new([Reply::status(429).header("retry-after", "100")]);
        let client = join(redis, name, layer).await.layer(provider);
        let request = request.body(String::new()).unwrap();
        client.oneshot(request).await.unwrap();
    }
    let keys = |pattern| redis.run::<Vec<String>>(pattern).unwrap();
    eventually(async || keys("KEYS steady:pause:*").len() == pauses().len()).await;
    let mut names = keys("KEYS *");
    names.sort();
    names
}

fn stored_keys() -> impl Iterator<Item = (&'static str, &'static str)> {
    KEYS.lines().map(|line| line.split_once(' ').unwrap())
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn keys_have_the_names_and_the_format_that_older_processes_read() {
    let redis = Redis::start("").await;
    let names: Vec<_> = stored_keys().map(|(name, _)| name).collect();
    assert_eq!(write_keys(&redis).await, names);
    for (name, stored) in stored_keys() {
        let written: String = redis.run(&format!("GET {name}")).unwrap();
        let but_the_time = |value: &str| value.rsplit_once(' ').unwrap().0.to_owned();
        assert_eq!(but_the_time(&written), but_the_time(stored));
        assert_eq!(written.len(), stored.len());
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_an_older_process_spent_or_was_told_holds_this_one() {
    let redis = Redis::start("").await;
    let mut connection = redis.connect().await;
    let (now, _): (u64, u64) = redis.run("TIME").unwrap();
    for (name, value) in stored_keys() {
        // Each value ends in a Unix time, whose ten digits of seconds are moved to a minute from now.
        let (start, time) = value.rsplit_once(' ').unwrap();
        let value = format!("{start} {}{}", now + 60, &time[10..]);
        let () = connection.set(name, value).await.unwrap();
    }
    for (name, layer, request) in limits().into_iter().chain(pauses()) {
        let result = call(&join(&redis, name, layer).await, request).await;
        assert_eq!(result.expect_err(name).kind(), ErrorKind::RateLimited);
    }
}
