//! Calls a second, each sending a body and reading it back.

use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::lineup::{self, Echo};
use crate::rounds::medians;
use crate::table::Table;
use crate::{Bench, compared};

const ROUNDS: usize = 31;
const ROUND: Duration = Duration::from_millis(80);

/// Each body's name and size, and how many calls are in flight.
const BODIES: [(&str, usize, usize); 2] = [("128 B", 128, 16), ("4 MiB", 4 << 20, 2)];

pub fn report(bench: &Bench) {
    let mut table = Table::new(["client", "body", "bare", "with the stack", "share"]);
    let rounds = if bench.quick { 1 } else { ROUNDS };
    for (client, pair) in bench.clients.block_on(lineup::all(&bench.servers)) {
        for (name, size, in_flight) in BODIES {
            let body = Bytes::from(vec![1; size]);
            let measure = |echo: &Echo| bench.clients.block_on(rate(echo, &body, in_flight));
            let cells = compared(&medians(rounds, &pair, measure));
            table.row(client, [name.to_owned()].into_iter().chain(cells));
        }
    }
    table.print("Calls a second over loopback");
}

async fn rate(echo: &Echo, body: &Bytes, in_flight: usize) -> f64 {
    let start = Instant::now();
    let mut callers = JoinSet::new();
    for _ in 0..in_flight {
        let (echo, body) = (echo.clone(), body.clone());
        callers.spawn(async move {
            let mut calls = 0;
            while calls == 0 || start.elapsed() < ROUND {
                assert_eq!(echo(body.clone()).await, body.len());
                calls += 1;
            }
            calls
        });
    }
    let calls: u32 = callers.join_all().await.into_iter().sum();
    f64::from(calls) / start.elapsed().as_secs_f64()
}
