//! The store and the fleet find Redis again, with the manual's setup and default settings.

use tokio::time::{Instant, sleep, timeout};
use tower_steady::{RateLimitLayer, redis::Fleet, redis::RedisStore, telemetry::EventKind};

use crate::{
    endpoint::Endpoint,
    limit_outage::watched,
    limit_rules::{call, request},
    redis_server::*,
    shop::*,
    support::{URL, ms, secs},
};

async fn shop_at(endpoint: &Endpoint) -> Shop {
    let store = RedisStore::new(connect(&endpoint.url()).await).await;
    let shop = Shop::counting(layer().store(store.unwrap()));
    assert_eq!(shop.charge("before").await.status(), 200);
    shop
}

async fn within_five_seconds(mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    let polls = async {
        while !holds().await {
            sleep(ms(20)).await;
        }
    };
    timeout(secs(5), polls).await.expect("no recovery");
    println!("recovered in {:?}", start.elapsed());
}

async fn is_served(shop: &Shop) -> bool {
    let key = rand::random::<u64>().to_string();
    shop.charge(&key).await.status() == 200
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_store_follows_a_switchover() {
    let old = Redis::start(APPEND_ONLY).await;
    let (new, endpoint) = (old.start_replica().await, Endpoint::of(&old).await);
    let (idle, busy) = (shop_at(&endpoint).await, shop_at(&endpoint).await);

    old.switch_over_to(&new).await;
    assert_eq!(problem(busy.charge("during").await).await, UNAVAILABLE);
    endpoint.move_to(&new);
    within_five_seconds(async || is_served(&busy).await).await;
    assert!(
        is_served(&idle).await,
        "a move that is over costs no request"
    );
    assert!(is_replay(&idle.charge("before").await));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_demoted_primary_is_not_believed_about_a_key() {
    let old = Redis::start(APPEND_ONLY).await;
    let (new, endpoint) = (old.start_replica().await, Endpoint::of(&old).await);
    let shop = shop_at(&endpoint).await;
    old.switch_over_to(&new).await;
    endpoint.move_to(&new);

    // The old primary is cut off from the new one, where the key then expires.
    let (_socket, nowhere) = crate::support::net::closed_port();
    let cut_off = format!("REPLICAOF 127.0.0.1 {}", nowhere.port());
    eventually(async || old.run::<()>(&cut_off).is_ok()).await;
    new.run::<()>("FLUSHALL").unwrap();
    assert_eq!(old.run::<u64>("DBSIZE").unwrap(), 1);
    let response = shop.charge("before").await;
    assert!(response.status() == 200 && !is_replay(&response));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_store_leaves_a_silent_socket() {
    let redis = Redis::start(APPEND_ONLY).await;
    let endpoint = Endpoint::of(&redis).await;
    let shop = shop_at(&endpoint).await;
    // The second time, the sockets that are opened in the meantime are silent too.
    for requests_meanwhile in [0, 2] {
        endpoint.go_silent().await;
        for _ in 0..requests_meanwhile {
            assert!(!is_served(&shop).await);
        }
        endpoint.move_to(&redis);
        within_five_seconds(async || is_served(&shop).await).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_fleet_follows_a_switchover_and_leaves_a_silent_socket() {
    let old = Redis::start("").await;
    let (new, endpoint) = (old.start_replica().await, Endpoint::of(&old).await);
    let mut members = Vec::new();
    // The second shares only pauses, so it has nothing of its own to write.
    for layer in [RateLimitLayer::per_second(500), RateLimitLayer::adaptive()] {
        let fleet = Fleet::redis(connect(&endpoint.url()).await, "shop");
        members.push(watched(layer.fleet(fleet)));
    }
    let all_report = async |event| {
        let mut all = true;
        for (layer, events) in &members {
            call(layer, request(URL)).await.unwrap();
            all &= *events.lock().last().unwrap_or(&EventKind::FleetRejoined) == event;
        }
        all
    };
    eventually(async || all_report(EventKind::FleetRejoined).await).await;

    old.switch_over_to(&new).await;
    eventually(async || all_report(EventKind::FleetUnreachable).await).await;
    endpoint.move_to(&new);
    within_five_seconds(async || all_report(EventKind::FleetRejoined).await).await;

    endpoint.go_silent().await;
    eventually(async || all_report(EventKind::FleetUnreachable).await).await;
    endpoint.move_to(&new);
    within_five_seconds(async || all_report(EventKind::FleetRejoined).await).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_stall_within_the_store_timeout_costs_no_request_on_either_connection() {
    let redis = Redis::start(APPEND_ONLY).await;
    let manager = redis::Client::open(redis.url()).unwrap();
    let manager = manager.get_connection_manager().await.unwrap();
    let stores = [
        RedisStore::new(redis.connect().await).await.unwrap(),
        RedisStore::new(manager).await.unwrap(),
    ];
    for store in stores {
        let layer = layer().store(store);
        for (layer, stall) in [(layer.clone(), 900), (layer.store_timeout(secs(10)), 3000)] {
            let shop = Shop::counting(layer);
            redis.run::<()>(&format!("CLIENT PAUSE {stall}")).unwrap();
            assert!(is_served(&shop).await, "a stall of {stall} ms");
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_claim_that_lands_after_a_longer_stall_is_taken_back() {
    let redis = Redis::start(&format!("{APPEND_ONLY} --enable-debug-command local")).await;
    let layer = layer().store(RedisStore::new(redis.connect().await).await.unwrap());
    let shop = Shop::counting(layer.clone());
    assert!(is_served(&shop).await);

    let mut other = redis.connect().await;
    let mut stall = redis::cmd("DEBUG");
    let (stalled, refusal) =
        tokio::join!(stall.arg("SLEEP").arg(4).exec_async(&mut other), async {
            sleep(secs(1)).await;
            shop.charge("k").await
        });
    stalled.unwrap();
    assert_eq!(problem(refusal).await, UNAVAILABLE);
    layer.drain().await;
    assert_eq!((redis.run::<u64>("DBSIZE").unwrap(), shop.runs()), (1, 1));
}
