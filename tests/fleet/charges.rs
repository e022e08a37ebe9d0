//! Ten thousand charges from our client through two server processes, while things go wrong.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use parking_lot::Mutex;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use tokio::{net::TcpListener, time::sleep};
use tower::{ServiceBuilder, ServiceExt};
use tower_steady::{
    Body, ResilienceLayer,
    deduplication::{Answer, Resolution, Store},
    redis::RedisStore,
    testing::{FaultLayer, Reply},
};

use crate::{
    process::{self, Log, Process},
    redis_server::*,
    shop::*,
    support::{http1_client, ms, secs},
};

const ORDERS: usize = 10_000;
/// The server that charges this order is killed before it can answer.
const FATAL_ORDER: usize = ORDERS / 2;

#[derive(Serialize, Deserialize)]
struct Job {
    server: usize,
    redis: Vec<String>,
    addresses: Log,
    /// What really happened, kept apart from Redis: an order and the server that charged it.
    ledger: Log,
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn none_is_charged_twice_with_one_redis() {
    match process::job() {
        Some(job) => serve(job).await,
        None => charge_all(&[Redis::start(APPEND_ONLY).await]).await,
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn none_is_charged_twice_with_a_cluster() {
    match process::job() {
        Some(job) => serve(job).await,
        None => charge_all(&start_cluster(APPEND_ONLY).await).await,
    }
}

async fn open(urls: Vec<String>) -> RedisStore {
    match &urls[..] {
        [url] => RedisStore::new(connect(url).await).await.unwrap(),
        _ => RedisStore::new(connect_cluster(urls).await).await.unwrap(),
    }
}

async fn serve(job: Job) {
    let charge = move |request: Request<Body>| {
        let ledger = job.ledger.clone();
        async move {
            let body = request.into_body().collect().await.unwrap().to_bytes();
            let order: usize = serde_json::from_slice(&body).unwrap();
            sleep(ms(5)).await;
            ledger.add(&(order, job.server));
            sleep(if order == FATAL_ORDER {
                secs(600)
            } else {
                ms(5)
            })
            .await;
            Ok::<_, Infallible>(Response::new(receipt(order)))
        }
    };
    // An error from this service resets the connection.
    let service = ServiceBuilder::new()
        .layer(
            FaultLayer::seeded(job.server as u64)
                .inject(0.04, Reply::lose_answer())
                .inject(0.02, Reply::reset()),
        )
        // Hangs up on some calls in the midst of their claim or their handler.
        .layer_fn(|inner| {
            tower::service_fn(move |request| {
                let patience = if rand::random_bool(0.02) {
                    ms(rand::random_range(0..10))
                } else {
                    secs(600)
                };
                tower::timeout::Timeout::new(Clone::clone(&inner), patience).oneshot(request)
            })
        })
        .layer(layer().store(open(job.redis).await).lease(secs(3)))
        .service_fn(charge);

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    job.addresses
        .add(&(job.server, listener.local_addr().unwrap()));
    loop {
        let (socket, _) = listener.accept().await.unwrap();
        socket.set_zero_linger().unwrap();
        let service = TowerToHyperService::new(service.clone());
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

fn receipt(order: usize) -> String {
    format!("receipt for order {order}")
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Told {
    Charged { replayed: bool },
    Unknown,
    Nothing,
}

async fn charge_all(redis: &[Redis]) {
    let directory = tempfile::tempdir().unwrap();
    let (addresses, ledger) = (
        Log::new(&directory, "addresses"),
        Log::new(&directory, "ledger"),
    );
    let mut servers = [0, 1].map(|server| {
        let (addresses, ledger) = (addresses.clone(), ledger.clone());
        Some(Process::start(&Job {
            server,
            redis: urls(redis),
            addresses,
            ledger,
        }))
    });
    eventually(async || addresses.read::<(usize, SocketAddr)>().len() == 2).await;

    // As a load balancer would, this sends each attempt to either server.
    let pool = Arc::new(Mutex::new(addresses.read::<(usize, SocketAddr)>()));
    let balancer_pool = Arc::clone(&pool);
    let client = ServiceBuilder::new()
        .layer(ResilienceLayer::new().idempotency_keys())
        .map_request(move |mut request: Request<Full<Bytes>>| {
            let (_, address) = *balancer_pool.lock().choose(&mut rand::rng()).unwrap();
            *request.uri_mut() = format!("http://{address}/charges").parse().unwrap();
            request
        })
        .service(http1_client());
    let charge = async |order: usize| {
        let request = keyed(&order.to_string()).uri("http://shop.test/charges");
        let Ok(response) = client
            .clone()
            .oneshot(request.body(Full::from(order.to_string())).unwrap())
            .await
        else {
            // An open circuit fails at once, and would otherwise use up all the orders.
            sleep(secs(1)).await;
            return Told::Nothing;
        };
        let (status, replayed) = (response.status().as_u16(), is_replay(&response));
        match (status, response.into_body().collect().await) {
            (200, Ok(body)) => {
                assert_eq!(body.to_bytes(), receipt(order));
                Told::Charged { replayed }
            }
            (500, Ok(_)) => Told::Unknown,
            (409 | 503, _) | (_, Err(_)) => Told::Nothing,
            _ => panic!("order {order} got a {status}"),
        }
    };

    let orders = stream::iter(0..ORDERS).map(|order| {
        let copies = if order % 20 == 1 { 3 } else { 1 };
        let copies = join_all((0..copies).map(|_| charge(order)));
        async move { (order, copies.await) }
    });
    let kill = async {
        let killed = loop {
            sleep(ms(100)).await;
            if let Some((_, server)) = ledger
                .read::<(usize, usize)>()
                .into_iter()
                .find(|entry| entry.0 == FATAL_ORDER)
            {
                break server;
            }
            // Makes sure that the order gets there, and is a duplicate too.
            if ledger.read::<(usize, usize)>().len() > FATAL_ORDER + 500 {
                let _ = tokio::time::timeout(secs(1), charge(FATAL_ORDER)).await;
            }
        };
        servers[killed] = None;
        pool.lock().retain(|(server, _)| *server != killed);
    };
    let run = async { tokio::join!(orders.buffer_unordered(100).collect::<Vec<_>>(), kill).0 };
    let told = tokio::time::timeout(secs(600), run).await.unwrap();

    let charges = || {
        let mut charges = vec![0; ORDERS];
        for (order, _) in ledger.read::<(usize, usize)>() {
            charges[order] += 1;
        }
        charges
    };
    let (mut unsettled, mut replays) = (Vec::new(), 0);
    for ((order, told), charges) in told.iter().zip(std::iter::repeat(&charges())) {
        assert!(charges[*order] <= 1, "order {order} was charged twice");
        replays += told
            .iter()
            .filter(|&&told| told == Told::Charged { replayed: true })
            .count();
        match told.iter().any(|told| matches!(told, Told::Charged { .. })) {
            true => assert_eq!(charges[*order], 1, "order {order} was reported as charged"),
            false => unsettled.push(*order),
        }
    }
    println!(
        "{} orders reported as charged, {replays} replays",
        ORDERS - unsettled.len()
    );
    assert!(unsettled.len() < ORDERS / 10 && replays > 200);
    assert!(unsettled.contains(&FATAL_ORDER));

    // The application settles the rest from its ledger, and then each is charged exactly once.
    let (store, charge) = (&open(urls(redis)).await, &charge);
    let settle = |order| {
        eventually(async move || {
            let told = charge(order).await;
            if told == Told::Unknown {
                let resolution = match charges()[order] {
                    0 => Resolution::DidNotAct,
                    _ => Resolution::Answered(Answer::new(Response::new(receipt(order)))),
                };
                store
                    .resolve(&stored(&order.to_string()), resolution)
                    .await
                    .unwrap();
            }
            matches!(told, Told::Charged { .. })
        })
    };
    stream::iter(unsettled)
        .for_each_concurrent(10, settle)
        .await;
    assert!(charges().iter().all(|&charges| charges == 1));
}
