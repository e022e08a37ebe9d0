//! Whether cost and memory hold up with very many hosts, or very many waiters.
//!
//! The allocator counts here, which adds a few nanoseconds to each allocation.

#[path = "../common/call.rs"]
mod call;
mod hosts;
#[path = "../common/message.rs"]
mod message;
#[path = "../common/rounds.rs"]
mod rounds;
#[path = "../common/table.rs"]
mod table;
mod waiters;

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tokio::runtime::Builder;
use tokio::time::Instant;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const ROUNDS: usize = 7;

fn main() {
    // Tokio's clock is slower to read once anything has paused it, as the waiters do.
    hosts::report();
    waiters::report();
}

/// Runs the work on a fresh runtime, and gives the real nanoseconds that it took.
fn nanos(paused: bool, work: impl Future<Output = ()>) -> f64 {
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(paused)
        .build()
        .unwrap();
    // Outside a runtime, this is the real clock.
    let start = Instant::now();
    runtime.block_on(work);
    start.elapsed().as_nanos() as f64
}

fn bytes_held(since: &Region<System>) -> usize {
    let change = since.change();
    change
        .bytes_allocated
        .saturating_sub(change.bytes_deallocated)
}

fn ratio(figure: f64, base: f64) -> String {
    let ratio = figure / base;
    format!("{ratio:.2}x{}", if ratio <= 2.0 { "" } else { " missed" })
}
