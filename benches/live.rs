//! How much of a real limit is used, on the real clock. It takes about three minutes.
//!
//! ```text
//! cargo bench --features redis --bench live
//! ```
//!
//! It starts its own `nginx` and `redis-server` on loopback, and measures each row once.

#![allow(dead_code, reason = "the tests use more of the shared modules")]

#[path = "../tests/quota/limit_req.rs"]
mod limit_req;
#[path = "../tests/fleet/process.rs"]
mod process;
#[path = "../tests/fleet/redis_server.rs"]
mod redis_server;
#[path = "../tests/fleet/shared_limit.rs"]
mod shared_limit;
#[path = "../tests/support/mod.rs"]
mod support;
#[path = "common/table.rs"]
mod table;
#[path = "../tests/quota/workload.rs"]
mod workload;

use limit_req::{NO_BURST, WITH_BURST};
use redis_server::{Redis, start_cluster};
use shared_limit::LIMIT;
use table::Table;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if let Some(job) = process::job() {
        return shared_limit::work(job).await;
    }
    nginx().await;
    fleet("one Redis", &mut [Redis::start("").await]).await;
    fleet("a cluster", &mut start_cluster("").await).await;
}

async fn nginx() {
    let mut table = Table::new(["limit", "failed", "refused", "used", "target"]);
    for scenario in [WITH_BURST, NO_BURST] {
        let outcome = scenario.run().await;
        table.row(
            &format!("{} a second {}", scenario.per_second, scenario.burst),
            [
                outcome.failed.to_string(),
                format!("{:.1}%", outcome.refused),
                format!("{:.0}%", outcome.used),
                verdict(outcome.used, workload::BY_FEEDBACK.used),
            ],
        );
    }
    table.print("nginx's limit_req");
}

async fn fleet(name: &str, redis: &mut [Redis]) {
    let mut table = Table::new(["phase", "calls a second", "by process", "target"]);
    for phase in shared_limit::watch(redis).await {
        let rate = phase.per_second();
        let cells = [
            format!("{rate:.1}"),
            format!("{:?}", phase.calls),
            verdict(rate, LIMIT * 0.95),
        ];
        table.row(phase.name, cells);
    }
    table.print(&format!(
        "Four processes share {LIMIT} a second through {name}"
    ));
}

fn verdict(figure: f64, least: f64) -> String {
    let word = if figure >= least {
        "met"
    } else {
        "falls short"
    };
    format!("{least}: {word}")
}
