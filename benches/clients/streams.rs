//! One long transfer through hyper: its speed, and the memory that the stack adds.

use std::fmt::Debug;
use std::process::Command;

use axum::body::Body;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::time::Instant;
use tower::{Layer, Service, ServiceExt};
use tower_steady::ResilienceLayer;

use crate::lineup::hyper_client;
use crate::rounds::medians;
use crate::servers::{CHUNK, chunks, length};
use crate::table::Table;
use crate::{Bench, compared};

/// The argument that makes this program do one transfer and print its peak memory.
pub const PEAK: &str = "peak";

const MIB: usize = 1 << 20;
const REPLAY_CAP_KIB: i64 = 4096;
const CLIENTS: [&str; 2] = ["bare", "stack"];

fn mebibytes(bench: &Bench) -> usize {
    if bench.quick { 16 } else { 1024 }
}

pub fn report(bench: &Bench) {
    let mut table = Table::new([
        "direction",
        "bare",
        "with the stack",
        "share",
        "extra memory",
    ]);
    let rounds = if bench.quick { 1 } else { 7 };
    for direction in ["upload", "download"] {
        let speeds = medians(rounds, &CLIENTS, |client| speed(bench, direction, client));
        let memory = match CLIENTS.map(|client| peak_kib(bench, direction, client)) {
            [Some(bare), Some(stack)] => {
                let verdict = if stack - bare <= REPLAY_CAP_KIB {
                    ""
                } else {
                    " missed"
                };
                format!("{} KiB{verdict}", stack - bare)
            }
            _ => "measured on Linux only".to_owned(),
        };
        table.row(direction, compared(&speeds).into_iter().chain([memory]));
    }
    table.print(&format!(
        "MiB a second in a {} MiB stream",
        mebibytes(bench)
    ));
}

fn speed(bench: &Bench, direction: &str, client: &str) -> f64 {
    let (bare, start) = (hyper_client(), Instant::now());
    if client == "bare" {
        bench.clients.block_on(transfer(bench, direction, bare));
    } else {
        let stack = ResilienceLayer::new().layer(bare);
        bench.clients.block_on(transfer(bench, direction, stack));
    }
    mebibytes(bench) as f64 / start.elapsed().as_secs_f64()
}

async fn transfer<S, R>(bench: &Bench, direction: &str, client: S)
where
    S: Service<Request<Body>, Response = Response<R>, Error: Debug>,
    R: http_body::Body<Data = Bytes, Error: Debug> + Unpin,
{
    let (server, size) = (&bench.servers.http, mebibytes(bench) * MIB);
    if direction == "upload" {
        let request = Request::post(format!("{server}/upload")).body(chunks(size / CHUNK));
        let response = client.oneshot(request.unwrap()).await.unwrap();
        assert_eq!(
            response.collect().await.unwrap().to_bytes(),
            size.to_string()
        );
    } else {
        let request = Request::get(format!("{server}/download/{}", size / CHUNK));
        let response = client.oneshot(request.body(Body::empty()).unwrap()).await;
        assert_eq!(length(response.unwrap().into_body()).await, size);
    }
}

/// A peak never falls, so each is taken in a new process.
fn peak_kib(bench: &Bench, direction: &str, client: &str) -> Option<i64> {
    let output = Command::new(std::env::current_exe().unwrap())
        .args([PEAK, direction, client])
        .args(bench.quick.then_some("--quick"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).ok()?.trim().parse().ok()
}

/// Mapped files are left out, or the stack's own code would count as memory.
pub fn print_peak(bench: &Bench, direction: &str, client: &str) {
    speed(bench, direction, client);
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = |field: &str| -> Option<i64> {
        let value = status.lines().find_map(|line| line.strip_prefix(field))?;
        value.trim_end_matches("kB").trim().parse().ok()
    };
    if let (Some(peak), Some(files)) = (kib("VmHWM:"), kib("RssFile:")) {
        println!("{}", peak - files);
    }
}
