//! A pause that a provider asks of one process reaches the others.

use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};
use tower_steady::{
    ErrorKind, RateLimitLayer,
    redis::Fleet,
    testing::{Reply, Upstream},
};

use crate::{
    limit_rules::{call, request},
    redis_server::*,
    support::{URL, ms, secs},
};

fn from(token: &str) -> http::request::Builder {
    request(URL).header("authorization", token)
}

async fn get_throttled(layer: &RateLimitLayer, token: &str, seconds: &str) {
    let provider = Upstream::new([Reply::status(429).header("retry-after", seconds)]);
    let request = from(token).body(String::new()).unwrap();
    assert_eq!(
        layer
            .layer(provider)
            .oneshot(request)
            .await
            .unwrap()
            .status(),
        429
    );
}

async fn check(servers: &[Redis], fleet: impl Fn() -> Fleet) {
    let process = |layer: RateLimitLayer| layer.fleet(fleet().timeout(secs(30)));
    let pauses = || -> Vec<String> {
        let keys = |server: &Redis| server.run::<Vec<String>>("KEYS steady:pause:*").unwrap();
        servers.iter().flat_map(keys).collect()
    };
    let throttled = process(RateLimitLayer::adaptive());

    // Whether a process is busy or new, and whatever its rates, only that credential is held.
    let busy = process(RateLimitLayer::per_second(1000).burst(100).fail_fast());
    for (index, (token, seconds)) in [("secret-a", "100"), ("secret-b", "86400")]
        .into_iter()
        .enumerate()
    {
        call(&busy, from(token)).await.unwrap();
        get_throttled(&throttled, token, seconds).await;
        eventually(async || pauses().len() > index).await;
        sleep(ms(100)).await;
        for other in [&busy, &process(RateLimitLayer::adaptive().fail_fast())] {
            let refusal = call(other, from(token)).await.unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::RateLimited);
            let named = secs(seconds.parse().unwrap());
            assert!(refusal.retry_after().unwrap().abs_diff(named) < secs(50));
            call(other, from("secret-other")).await.unwrap();
        }
    }
    assert!(pauses().iter().all(|key| !key.contains("secret")));

    // A patient caller waits it out, though it was already queued for a token.
    let slow = process(RateLimitLayer::new(1, secs(3)));
    call(&slow, from("secret-c")).await.unwrap();
    let start = Instant::now();
    let (queued, ()) = tokio::join!(
        call(&slow, from("secret-c")),
        get_throttled(&throttled, "secret-c", "4")
    );
    queued.unwrap();
    assert!(start.elapsed() >= secs(4));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_pause_holds_every_process() {
    let redis = Redis::start("").await;
    let connection = redis.connect().await;
    check(&[redis], || Fleet::redis(connection.clone(), "shop")).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_pause_holds_every_process_on_a_cluster() {
    let nodes = start_cluster("").await;
    let connection = connect_cluster(urls(&nodes)).await;
    check(&nodes, || Fleet::redis(connection.clone(), "shop")).await;
}
