//! Records that release 0.1.0 wrote to Redis, byte for byte in `fixtures/`, still hold their keys.

use redis::AsyncCommands;
use tower_steady::redis::RedisStore;

use crate::{redis_server::*, shop::*, support::text};

/// The request that `form.record` is for. The others are for [`Shop::charge`].
const FORM: &str = include_str!("fixtures/form.request");

/// Each file is named for its idempotency key.
const RECORDS: [(&str, &[u8]); 4] = [
    (
        "steady:key:d6dcaafd37a5204d77a7a3ab98b52a1dae288dc491ec7174501ab89d36a4cb89",
        include_bytes!("fixtures/answered.record"),
    ),
    (
        "steady:key:716a20c5e4af4bc649c81641cbc253a8d836d14368717905465cbc7e93a037d2",
        include_bytes!("fixtures/unknown.record"),
    ),
    (
        "steady:key:1d0b2e0dc1405aaa225b8ad636d0aa98e39e43226a67601accee366d5e7eba55",
        include_bytes!("fixtures/running.record"),
    ),
    (
        "steady:key:547016ed2ffdb02b79bf9c812bc629857c5878dbfc3c9c42abe68b086f071071",
        include_bytes!("fixtures/form.record"),
    ),
];

async fn upgraded() -> (Redis, Shop) {
    let redis = Redis::start(APPEND_ONLY).await;
    let mut connection = redis.connect().await;
    let () = connection.mset(&RECORDS).await.unwrap();
    let store = RedisStore::new(connection).await.unwrap();
    (redis, Shop::counting(layer().store(store)))
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_old_answer_is_replayed_without_the_headers_of_its_exchange() {
    let (_redis, shop) = upgraded().await;
    let repeat = shop.charge("answered").await;
    assert_eq!(repeat.status(), 201);
    assert_eq!(repeat.headers()["location"], "/charges/1");
    for name in [
        "set-cookie",
        "x-ratelimit-remaining",
        "x-ratelimit-reset",
        "date",
    ] {
        assert!(String::from_utf8_lossy(RECORDS[0].1).contains(name));
        assert!(!repeat.headers().contains_key(name), "{name}");
    }
    assert_eq!(text(repeat).await, "charged");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn old_keys_without_an_answer_do_not_run_again() {
    let (_redis, shop) = upgraded().await;
    assert_eq!(problem(shop.charge("unknown").await).await, UNKNOWN);
    // Which of the two depends on whether this machine's clock is past the end of that lease.
    let running = problem(shop.charge("running").await).await;
    assert!([RUNNING, UNKNOWN].contains(&running.as_str()));
    assert_eq!(shop.runs(), 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_old_record_of_a_form_answers_its_repeat() {
    let (_redis, shop) = upgraded().await;
    let request = || keyed("form").header("content-type", "multipart/form-data; boundary=first");
    assert_eq!(text(shop.send(request(), FORM).await).await, "charged");
    let other = shop.send(request(), FORM.replace("9.99", "1.00")).await;
    assert_eq!((other.status().as_u16(), shop.runs()), (422, 0));
}
