//! Ten thousand charges through rolling restarts of two server processes and a Redis switchover.

use std::{net::SocketAddr, sync::Arc};

use axum::extract::Request;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tower::{ServiceBuilder, ServiceExt};
use tower_steady::{ResilienceLayer, redis::RedisStore};

use crate::{
    endpoint::Endpoint,
    process::{self, Log, Process},
    redis_server::*,
    shop::*,
    support::{http1_client, ms, net::listen, secs},
};

const ORDERS: usize = 10_000;
const RESTARTS: usize = 6;

#[derive(Clone, Serialize, Deserialize)]
struct Job {
    server: usize,
    redis: String,
    addresses: Log,
    /// The servers that have been told to stop.
    stops: Log,
    /// The orders that were really charged, kept apart from Redis.
    ledger: Log,
}

/// The client hangs up on these, so a graceful shutdown does not wait for their handlers.
fn is_slow(order: usize) -> bool {
    order.is_multiple_of(50)
}

async fn serve(job: Job) {
    let store = RedisStore::new(connect(&job.redis).await).await.unwrap();
    let deduplication = layer().store(store);
    let shop = Shop::new(deduplication.clone(), move |_, request: Request| {
        let ledger = job.ledger.clone();
        async move {
            let body = request.into_body().collect().await.unwrap().to_bytes();
            let order: usize = serde_json::from_slice(&body).unwrap();
            ledger.add(&order);
            sleep(ms(if is_slow(order) { 1000 } else { 5 })).await;
            format!("receipt {order}")
        }
    });
    let (listener, address) = listen().await;
    job.addresses.add(&address);
    let told_to_stop = async move {
        while !job.stops.read::<usize>().contains(&job.server) {
            sleep(ms(20)).await;
        }
    };
    axum::serve(listener, shop.app)
        .with_graceful_shutdown(told_to_stop)
        .await
        .unwrap();
    deduplication.drain().await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn each_charge_is_made_once_and_no_key_is_left_unknown() {
    if let Some(job) = process::job() {
        return serve(job).await;
    }
    let old = Redis::start(APPEND_ONLY).await;
    let (new, endpoint) = (old.start_replica().await, Endpoint::of(&old).await);
    let directory = tempfile::tempdir().unwrap();
    let job = Job {
        server: 0,
        redis: endpoint.url(),
        addresses: Log::new(&directory, "addresses"),
        stops: Log::new(&directory, "stops"),
        ledger: Log::new(&directory, "ledger"),
    };
    let pool = Arc::new(Mutex::new(Vec::<SocketAddr>::new()));
    let start = async |server| {
        let process = Process::start(&Job {
            server,
            ..job.clone()
        });
        eventually(async || job.addresses.read::<SocketAddr>().len() > server).await;
        pool.lock().push(job.addresses.read()[server]);
        process
    };
    let mut servers = vec![start(0).await, start(1).await];

    let balancer = Arc::clone(&pool);
    let client = ServiceBuilder::new()
        .layer(ResilienceLayer::new().idempotency_keys())
        .map_request(move |mut request: http::Request<Full<Bytes>>| {
            let address = *balancer.lock().choose(&mut rand::rng()).unwrap();
            *request.uri_mut() = format!("http://{address}/charges").parse().unwrap();
            request
        })
        .service(http1_client());
    let is_charged = async |order: usize| {
        let request = keyed(&order.to_string()).uri("http://shop.test/charges");
        let request = request.body(Full::from(order.to_string())).unwrap();
        let Ok(response) = client.clone().oneshot(request).await else {
            return false;
        };
        match (response.status().as_u16(), response.collect().await) {
            (200, Ok(body)) => assert_eq!(body.to_bytes(), format!("receipt {order}")),
            (200, Err(_)) | (409 | 503, _) => return false,
            (status, _) => panic!("order {order} got a {status}"),
        }
        true
    };
    // As a job queue does, this offers an order again under its key until it has a receipt.
    let charge = async |order| {
        if is_slow(order) {
            _ = timeout(ms(100), is_charged(order)).await;
        }
        eventually(async || is_charged(order).await).await;
    };

    // Each stage has its share of the orders, and its restart begins while they are under way.
    let per_stage = ORDERS.div_ceil(RESTARTS);
    for stage in 0..RESTARTS {
        let orders = stage * per_stage..ORDERS.min((stage + 1) * per_stage);
        let under_way = orders.start + per_stage / 4;
        let restart = async {
            eventually(async || job.ledger.read::<usize>().len() > under_way).await;
            job.stops.add(&stage);
            if stage == RESTARTS / 2 {
                // The endpoint moves late, so answers of the stopping server have to wait for it.
                old.switch_over_to(&new).await;
                sleep(secs(1)).await;
                endpoint.move_to(&new);
            }
            pool.lock().remove(0);
            eventually(async || servers[stage].has_succeeded()).await;
            servers.push(start(stage + 2).await);
        };
        tokio::join!(
            stream::iter(orders).for_each_concurrent(100, &charge),
            restart
        );
    }

    let mut charges = job.ledger.read::<usize>();
    charges.sort_unstable();
    assert!(
        charges.into_iter().eq(0..ORDERS),
        "each order is charged once"
    );
    let keys: Vec<String> = new.run("KEYS *").unwrap();
    let mut states = redis::pipe();
    for key in keys {
        states.getrange(key, 1, 1);
    }
    let states: Vec<String> = states.query_async(&mut new.connect().await).await.unwrap();
    let answered = states.iter().filter(|state| *state == "A").count();
    assert_eq!((states.len(), answered), (ORDERS, ORDERS));
}
