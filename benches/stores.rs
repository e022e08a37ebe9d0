//! The time that `DeduplicationLayer` adds to a request and the memory that a key takes, per store.
//!
//! ```text
//! cargo bench --features redis --bench stores           # 10,000 and 1,000,000 keys
//! cargo bench --features redis --bench stores -- 5000   # other numbers of keys
//! ```
//!
//! It starts its own `redis-server` on loopback. Each request is a POST of 256 bytes, and each answer
//! has one header and 46 bytes of JSON.

#[path = "../tests/fleet/redis_server.rs"]
mod redis_server;
#[path = "common/rounds.rs"]
mod rounds;
#[path = "common/table.rs"]
mod table;

use std::{alloc::System, cell::Cell, convert::Infallible, ops::Range, time::Duration};

use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::BodyExt;
use redis::InfoDict;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tokio::{runtime, time::Instant};
use tower::{Layer, ServiceExt, service_fn, util::BoxCloneService};
use tower_steady::{
    Body, DeduplicationLayer,
    deduplication::{MemoryStore, Store},
    redis::RedisStore,
};

use redis_server::{Redis, eventually};
use table::Table;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const ROUNDS: usize = 7;
/// Few, since each first request adds a key to the number being measured.
const CALLS_A_ROUND: u64 = 128;
const MANY_AT_ONCE: usize = 64;

type Server = BoxCloneService<Request<Body>, Response<Body>, Infallible>;

fn main() {
    let arguments = std::env::args().skip(1).filter(|arg| arg != "--bench");
    let mut sizes: Vec<u64> = arguments
        .map(|keys| keys.parse().expect("arguments are numbers of keys"))
        .collect();
    if sizes.is_empty() {
        sizes = vec![10_000, 1_000_000];
    }
    let mut table = Table::new([
        "store",
        "keys",
        "first, µs",
        "first, 64 at once",
        "repeat, µs",
        "repeat, 64 at once",
        "bytes a key",
    ]);
    for keys in sizes {
        assert!(keys >= CALLS_A_ROUND, "use at least {CALLS_A_ROUND} keys");
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let bench = Bench {
            runtime,
            keys,
            next_key: Cell::new(keys),
        };
        bench.memory(&mut table);
        bench.redis(&mut table);
    }
    table.print("Time added to a request, and memory for a key");
}

struct Bench {
    runtime: runtime::Runtime,
    keys: u64,
    next_key: Cell<u64>,
}

impl Bench {
    fn memory(&self, table: &mut Table) {
        let server = deduplicated(MemoryStore::with_capacity(usize::MAX));
        let region = Region::new(ALLOCATOR);
        self.send(&server, 0..self.keys, MANY_AT_ONCE);
        let change = region.change();
        let bytes = change.bytes_allocated - change.bytes_deallocated;
        table.row("memory", self.cells(&server, bytes as u64));
    }

    fn redis(&self, table: &mut Table) {
        let redis = self.runtime.block_on(Redis::start(""));
        let info = |field| {
            redis
                .run::<InfoDict>("INFO")
                .unwrap()
                .get::<u64>(field)
                .unwrap()
        };
        let store = self
            .runtime
            .block_on(async { RedisStore::accepting_lost_keys(redis.connect().await).await });
        let server = deduplicated(store.unwrap());

        // Loads the script and grows the connection's buffers, which are no key's cost.
        self.send(&server, 0..CALLS_A_ROUND, MANY_AT_ONCE);
        redis.run::<()>("FLUSHALL").unwrap();
        let empty = info("used_memory");
        self.send(&server, 0..self.keys, MANY_AT_ONCE);
        let bytes = info("used_memory") - empty;
        table.row("Redis, not persisted", self.cells(&server, bytes));

        redis
            .run::<()>("CONFIG SET appendonly yes appendfsync always")
            .unwrap();
        let rewriting = || info("aof_rewrite_in_progress") + info("aof_rewrite_scheduled") > 0;
        self.runtime.block_on(eventually(async || !rewriting()));
        table.row("Redis, appendfsync always", self.cells(&server, bytes));
    }

    fn cells(&self, server: &Server, bytes: u64) -> Vec<String> {
        let mut cells = vec![self.keys.to_string()];
        for repeats in [false, true] {
            for at_once in [1, MANY_AT_ONCE] {
                let times = rounds::medians(ROUNDS, &[&bare(), server], |server| {
                    let first = match repeats {
                        true => rand::random_range(0..=self.keys - CALLS_A_ROUND),
                        false => self.next_key.replace(self.next_key.get() + CALLS_A_ROUND),
                    };
                    let time = self.send(server, first..first + CALLS_A_ROUND, at_once);
                    time.as_secs_f64() * 1e6 / CALLS_A_ROUND as f64
                });
                cells.push(format!("{:.1}", times[1] - times[0]));
            }
        }
        cells.push((bytes / self.keys).to_string());
        cells
    }

    fn send(&self, server: &Server, keys: Range<u64>, at_once: usize) -> Duration {
        let charge = async |key: u64| {
            let request = Request::post("/v1/charges")
                .header("x-account", "acct_1032D82eZvKYlo2C")
                .header("idempotency-key", format!("{key:036}"))
                .body(Body::from(vec![b'x'; 256]));
            let response = server.clone().oneshot(request.unwrap()).await.unwrap();
            assert_eq!(response.status(), 200);
            response.into_body().collect().await.unwrap();
        };
        let start = Instant::now();
        self.runtime
            .block_on(stream::iter(keys).for_each_concurrent(at_once, charge));
        start.elapsed()
    }
}

fn bare() -> Server {
    BoxCloneService::new(service_fn(async |_| {
        let response = Response::builder().header("content-type", "application/json");
        let body = r#"{"id":"ch_1042","amount":1999,"status":"paid"}"#;
        Ok(response.body(Body::from(body)).unwrap())
    }))
}

fn deduplicated(store: impl Store) -> Server {
    let layer = DeduplicationLayer::new(|request| request.headers.get("x-account").cloned());
    BoxCloneService::new(
        layer
            .store(store)
            .store_timeout(Duration::from_secs(60))
            .layer(bare()),
    )
}
