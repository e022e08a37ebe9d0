//! Workers share a queue of jobs, and the upstream goes down while they are at it.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;
use tower_steady::BoxError;
use tower_steady::testing::{Reply, Upstream};

use crate::Client;

pub const WORKERS: usize = 50;
pub const JOBS: usize = 1000;
pub const OUTAGE: Duration = Duration::from_secs(4);
pub const COLUMNS: &str = "jobs done     took  sent while down";

/// Runs the batch against an upstream of its own, and returns the cells under [`COLUMNS`].
pub async fn run(client: impl Client) -> Result<String, BoxError> {
    let started = Instant::now();
    let goes_down = started + Duration::from_millis(200);
    let is_down = move |at| (goes_down..goes_down + OUTAGE).contains(&at);
    let upstream = Upstream::from_fn(move |request| match is_down(request.at) {
        true => Reply::status(503),
        false => Reply::ok().delay(Duration::from_millis(50)),
    });
    let server = upstream.serve().await?;

    let (left, done) = (Cell::new(JOBS), Cell::new(0));
    let work = async |_| {
        while let Some(job) = left.get().checked_sub(1) {
            left.set(job);
            if client.get(server.url(&format!("/jobs/{job}"))).await {
                done.set(done.get() + 1);
            }
        }
    };
    join_all((0..WORKERS).map(work)).await;

    let requests = server.requests();
    Ok(format!(
        "{:>9} {:>6.1} s {:>16}",
        done.get(),
        started.elapsed().as_secs_f64(),
        requests.iter().filter(|sent| is_down(sent.at)).count(),
    ))
}
