//! The Redis store, against real servers.

use std::time::Duration;

use axum::http::StatusCode;
use futures_util::future::join_all;
use redis::AsyncCommands;
use tower_steady::{DeduplicationLayer, redis::RedisStore, testing::check_store};

use crate::{
    redis_server::*,
    shop::*,
    support::{secs, text},
};

/// Ann's key "k" after a POST of "9.99" to /charges, as format version 1 has it. Records outlive a
/// deployment, so every later release must still read this.
const SAMPLE_NAME: &str =
    "steady:key:ff2860c27afb514acf5d18919a04f350d64d65519894c096df05da0dd36f665e";
const SAMPLE_RECORD: &[u8] = b"\x01A0123456789abcdef\
    \x7b\x45\xa5\xff\xb1\x5d\x16\x51\x56\xc7\xdb\x85\xbc\x40\xcf\x0d\
    \xdb\x7b\x14\xd7\x83\x32\xe1\x9a\x46\x86\x47\xd0\x9a\xb2\xdf\x2a\
    \x01\x00\xc9\
    \0\0\0\x08location\0\0\0\x0a/charges/1\0\0\0\0\
    \0\0\0\0\
    charged";

async fn layer_on(redis: &Redis) -> DeduplicationLayer<RedisStore> {
    let store = RedisStore::new(redis.connect().await).await.unwrap();
    layer().store(store).store_timeout(secs(30))
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_server_keeps_the_rules_in_both_protocols() {
    let redis = Redis::start(APPEND_ONLY).await;
    for protocol in ["resp2", "resp3"] {
        let connection = connect(&format!("{}?protocol={protocol}", redis.url())).await;
        check_store(RedisStore::new(connection).await.unwrap()).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cluster_keeps_the_rules_and_each_node_is_checked() {
    let nodes = start_cluster(APPEND_ONLY).await;
    let connection = connect_cluster(urls(&nodes)).await;
    check_store(RedisStore::new(connection.clone()).await.unwrap()).await;
    for node in &nodes {
        assert!(
            node.run::<u64>("DBSIZE").unwrap() > 0,
            "keys spread over the nodes"
        );
        node.run::<()>("CONFIG SET maxmemory 1gb maxmemory-policy volatile-lru")
            .unwrap();
        let refusal = RedisStore::new(connection.clone()).await.unwrap_err();
        assert!(
            refusal
                .to_string()
                .contains("maxmemory-policy volatile-lru")
        );
        node.run::<()>("CONFIG SET maxmemory 0").unwrap();
    }
    nodes[1].run::<()>("CONFIG SET appendonly no").unwrap();
    let refusal = RedisStore::new(connection).await.unwrap_err();
    assert!(refusal.to_string().contains("set `appendonly yes`"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_that_evicts_is_refused() {
    let redis = Redis::start("--maxmemory 1gb --maxmemory-policy allkeys-lru").await;
    let refusal = RedisStore::new(redis.connect().await).await.unwrap_err();
    assert!(
        refusal
            .to_string()
            .contains("set `maxmemory-policy noeviction`")
    );
    let lenient = RedisStore::accepting_lost_keys(redis.connect().await).await;
    assert_eq!(lenient.unwrap_err().to_string(), refusal.to_string());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_server_without_an_append_only_file_is_refused_unless_lost_keys_are_accepted() {
    let redis = Redis::start("").await;
    let refusal = RedisStore::new(redis.connect().await).await.unwrap_err();
    assert!(refusal.to_string().contains("set `appendonly yes`"));

    let store = RedisStore::accepting_lost_keys(redis.connect().await).await;
    let shop = Shop::counting(layer().store(store.unwrap()));
    shop.charge("k").await;
    assert!(is_replay(&shop.charge("k").await));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_stored_sample_is_read_and_written_and_a_newer_version_is_left_alone() {
    let redis = Redis::start(APPEND_ONLY).await;
    let mut connection = redis.connect().await;
    let shop = Shop::new(layer_on(&redis).await, async |_, _| {
        (
            StatusCode::CREATED,
            [("location", "/charges/1")],
            axum::body::Body::from("charged"),
        )
    });

    shop.charge("k").await;
    assert_eq!(redis.run::<Vec<String>>("KEYS *").unwrap(), [SAMPLE_NAME]);
    assert!((86_000..=86_400).contains(&connection.ttl::<_, i64>(SAMPLE_NAME).await.unwrap()));
    let mut written: Vec<u8> = connection.get(SAMPLE_NAME).await.unwrap();
    written[2..18].copy_from_slice(b"0123456789abcdef"); // The owner is random.
    assert_eq!(
        written.escape_ascii().to_string(),
        SAMPLE_RECORD.escape_ascii().to_string()
    );

    let () = connection.set(SAMPLE_NAME, SAMPLE_RECORD).await.unwrap();
    let repeat = shop.charge("k").await;
    assert_eq!(repeat.status(), 201);
    assert_eq!(repeat.headers()["location"], "/charges/1");
    assert_eq!(text(repeat).await, "charged");

    let newer = [&[2], &SAMPLE_RECORD[1..]].concat();
    let () = connection.set(SAMPLE_NAME, &newer).await.unwrap();
    assert_eq!(problem(shop.charge("k").await).await, UNAVAILABLE);
    assert_eq!(
        connection.get::<_, Vec<u8>>(SAMPLE_NAME).await.unwrap(),
        newer
    );
    assert_eq!(shop.runs(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn answers_survive_a_crash_and_nothing_runs_meanwhile() {
    let mut redis = Redis::start(DURABLE).await;
    let layer = layer_on(&redis)
        .await
        .expire_after(Duration::MAX)
        .lease(Duration::MAX);
    let shop = Shop::counting(layer.store_timeout(secs(3)));
    eventually(async || shop.charge("before").await.status() == 200).await;

    redis.kill();
    assert_eq!(problem(shop.charge("during").await).await, UNAVAILABLE);
    assert_eq!(shop.runs(), 1);

    redis.start_again().await;
    eventually(async || shop.charge("during").await.status() == 200).await;
    eventually(async || is_replay(&shop.charge("before").await)).await;
    assert_eq!(shop.runs(), 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_connection_closed_while_idle_costs_no_request() {
    let redis = Redis::start(APPEND_ONLY).await;
    let shop = Shop::counting(layer_on(&redis).await);
    redis.run::<()>("CLIENT KILL TYPE normal").unwrap();
    assert_eq!(shop.charge("k").await.status(), 200);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_full_server_refuses_new_keys_but_takes_the_answers_of_running_ones() {
    let redis = Redis::start(APPEND_ONLY).await;
    let connection = redis.connect().await;
    let shop = Shop::new(layer_on(&redis).await, move |_, _| {
        let mut connection = connection.clone();
        async move {
            let mut fill = redis::cmd("CONFIG");
            fill.arg(&["SET", "maxmemory", "1"])
                .exec_async(&mut connection)
                .await
                .unwrap();
        }
    });
    shop.charge("k").await;
    assert!(is_replay(&shop.charge("k").await));
    assert_eq!(
        (
            problem(shop.charge("new").await).await.as_str(),
            shop.runs()
        ),
        (UNAVAILABLE, 1)
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn services_with_their_own_prefixes_do_not_share_keys() {
    let redis = Redis::start(APPEND_ONLY).await;
    for prefix in ["payments:", "envíos:"] {
        let store = RedisStore::new_unchecked(redis.connect().await).prefix(prefix);
        let shop = Shop::counting(layer().store(store).store_timeout(secs(30)));
        assert_eq!(text(shop.charge("k").await).await, "charge 1");
        assert_eq!(
            redis
                .run::<Vec<String>>(&format!("KEYS {prefix}*"))
                .unwrap()
                .len(),
            1
        );
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_payments_example_runs_again_and_again_on_redis() {
    let redis = Redis::start(APPEND_ONLY).await;
    for keys in [5, 10] {
        crate::payments::start(Some(redis.url())).await.unwrap();
        assert_eq!(redis.run::<u64>("DBSIZE").unwrap(), keys);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn answers_survive_the_crash_of_a_cluster_node() {
    let mut nodes = start_cluster(DURABLE).await;
    let store = RedisStore::new(connect_cluster(urls(&nodes)).await)
        .await
        .unwrap();
    let shop = Shop::counting(layer().store(store));
    let keys: Vec<_> = (0..20).map(|key| key.to_string()).collect();
    let charge_all = async || {
        let responses = join_all(keys.iter().map(|key| shop.charge(key))).await;
        responses
            .iter()
            .filter(|response| is_replay(response))
            .count()
    };
    eventually(async || charge_all().await == keys.len()).await;

    nodes[0].kill();
    assert!(charge_all().await < keys.len());
    nodes[0].start_again().await;
    eventually(async || charge_all().await == keys.len()).await;
    assert_eq!(shop.runs(), keys.len());
}
