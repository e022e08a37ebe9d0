//! A payments server that charges each order once, over a network that loses answers.
//!
//! ```text
//! cargo run --example payments
//! cargo run --example payments --features redis -- redis://127.0.0.1:6379
//! ```
//!
//! Start that Redis with `redis-server --appendonly yes`.

use std::{
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use axum::{Router, extract::State, routing::post};
use http::{Request, Response, StatusCode, header::AUTHORIZATION};
use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::{net::TcpListener, sync::oneshot};
use tower::{Layer, ServiceExt};
use tower_steady::{
    BoxError, DeduplicationLayer, ResilienceLayer,
    deduplication::{Answer, Key, MemoryStore, Resolution, Store},
};

const CUSTOMER: &str = "Bearer sk_test_ann";

/// Every charge that was really made.
type Ledger = Arc<Mutex<Vec<String>>>;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    start(std::env::args().nth(1)).await
}

/// Runs with Redis if there is a URL, and otherwise in memory.
pub async fn start(redis_url: Option<String>) -> Result<(), BoxError> {
    match redis_url {
        None => run(MemoryStore::new()).await,
        #[cfg(feature = "redis")]
        Some(url) => {
            use tower_steady::redis::{Connection, RedisStore};
            let store = RedisStore::new(Connection::new(redis::Client::open(url)?)).await;
            run(store.map_err(|error| format!("cannot use Redis: {error}"))?).await
        }
        #[cfg(not(feature = "redis"))]
        Some(_) => Err("to use Redis, run with `--features redis`".into()),
    }
}

async fn charge(State(ledger): State<Ledger>, item: String) -> (StatusCode, String) {
    tokio::time::sleep(Duration::from_millis(50)).await;
    ledger.lock().unwrap().push(item.clone());
    if item == "piano" {
        // A panic, without the message that would clutter the output.
        std::panic::resume_unwind(Box::new("a bug, just after the card was charged"));
    }
    (StatusCode::CREATED, format!("paid for the {item}"))
}

async fn run(store: impl Store + Clone) -> Result<(), BoxError> {
    let ledger = Ledger::default();
    let deduplication =
        DeduplicationLayer::new(|request| request.headers.get(AUTHORIZATION).cloned())
            .store(store.clone())
            .require_key();
    let app = Router::new()
        .route("/charges", post(charge))
        .layer(deduplication.clone())
        .with_state(ledger.clone());
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/charges", listener.local_addr()?);
    let (stop, stopped) = oneshot::channel();
    let server = tokio::spawn(async move {
        axum::serve(listener, app)
            .with_graceful_shutdown(async { _ = stopped.await })
            .await?;
        // A handler whose client has hung up is still running, and its answer must be stored.
        deduplication.drain().await;
        Ok::<_, io::Error>(())
    });

    // The first answer to each of the first three orders never arrives.
    let answers = Arc::new(AtomicU32::new(0));
    let network = Client::builder(TokioExecutor::new())
        .build_http()
        .map_result(
            move |answer| match answers.fetch_add(1, Ordering::Relaxed) {
                0 | 2 | 4 => Err(io::Error::from(io::ErrorKind::ConnectionReset).into()),
                _ => answer.map_err(BoxError::from),
            },
        );
    let client = ResilienceLayer::new().idempotency_keys().layer(network);

    // Redis remembers the keys of earlier runs.
    let run_id: u32 = rand::random();
    let key = |order: u32| format!("run-{run_id}-order-{order}");
    let pay = async |order, item: &str| {
        let request = Request::post(&url)
            .header(AUTHORIZATION, CUSTOMER)
            .header("idempotency-key", key(order))
            .body(item.to_owned())?;
        let (head, body) = client.clone().oneshot(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        let problem = serde_json::from_slice::<serde_json::Value>(&body).unwrap_or_default();
        let text = problem["code"].as_str().unwrap_or(str::from_utf8(&body)?);
        let replayed = head.headers.contains_key("idempotent-replayed");
        let note = if replayed { " (replayed)" } else { "" };
        println!("  order {order}: {} {text}{note}", head.status.as_u16());
        Ok::<_, BoxError>(())
    };

    println!("The network loses three answers, and the client retries with the same key:");
    for (order, item) in [(1, "book"), (2, "lamp"), (3, "kettle")] {
        pay(order, item).await?;
    }
    println!("A double click sends one order twice at once:");
    tokio::try_join!(pay(4, "chair"), pay(4, "chair"))?;
    println!("A key is used again for something else:");
    pay(1, "bicycle").await?;
    println!("The handler panics after charging, and is not run again:");
    pay(5, "piano").await?;
    pay(5, "piano").await?;

    println!("The application finds that charge in its ledger, and resolves the key:");
    let found = Response::builder()
        .status(StatusCode::CREATED)
        .body("paid for the piano")?;
    let resolution = Resolution::Answered(Answer::new(found));
    store
        .resolve(&Key::new(CUSTOMER, key(5)), resolution)
        .await?;
    pay(5, "piano").await?;

    _ = stop.send(());
    server.await??;

    let ledger = ledger.lock().unwrap();
    println!(
        "Five orders, {} charges: {}",
        ledger.len(),
        ledger.join(", ")
    );
    assert_eq!(*ledger, ["book", "lamp", "kettle", "chair", "piano"]);
    Ok(())
}
