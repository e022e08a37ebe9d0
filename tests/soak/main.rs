//! A long run over faulty loopback sockets, after which the process holds what it held before.
//!
//! It counts for the whole process, so it is the only test in its binary.

#![cfg(unix)]

mod traffic;

#[path = "../stress/size.rs"]
mod size;
#[path = "../support/mod.rs"]
mod support;

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use support::{ms, secs};
use traffic::Traffic;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const ROUNDS: u64 = 20;
/// Tables grow to their working size in these.
const WARM_UP_ROUNDS: u64 = 4;
/// In a run of a million calls, a leak of a byte a call is three times this.
const HEAP_TOLERANCE: usize = 256 * 1024;

#[derive(Clone, Copy, Debug)]
struct Usage {
    heap: usize,
    tasks: usize,
    descriptors: usize,
}

impl Usage {
    fn now() -> Self {
        let heap = HEAP.stats();
        Self {
            heap: heap.bytes_allocated.saturating_sub(heap.bytes_deallocated),
            tasks: Handle::current().metrics().num_alive_tasks(),
            descriptors: std::fs::read_dir("/dev/fd").unwrap().count(),
        }
    }

    /// Waits for the pools to close their idle connections. One that a call still held would stay.
    async fn at_rest(before: Self) -> Self {
        let limit = Instant::now() + secs(30);
        loop {
            sleep(ms(100)).await;
            let now = Self::now();
            if now.descriptors <= before.descriptors && now.tasks <= before.tasks {
                return now;
            }
            assert!(Instant::now() < limit, "{before:?} grew to {now:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "a long run, of STRESS_CALLS calls"]
async fn memory_tasks_and_descriptors_stay_flat() {
    let traffic = Traffic::start().await;
    let (before, calls) = (Usage::now(), size::long_run().div_ceil(ROUNDS));
    let (mut warm, mut answered) = (0, 0);
    for round in 0..ROUNDS {
        let sent = timeout(
            secs(60) + ms(10 * calls),
            traffic.send(round * calls, calls),
        );
        answered += sent.await.expect("the calls stopped moving");
        let usage = Usage::at_rest(before).await;
        println!(
            "{:>8} calls, {answered:>8} answered: {usage:?}",
            (round + 1) * calls
        );
        if round < WARM_UP_ROUNDS {
            warm = usage.heap.max(warm);
        }
        assert!(
            usage.heap <= warm + HEAP_TOLERANCE,
            "the heap grew from {warm} bytes"
        );
    }
    let stats = traffic.layer.stats();
    println!(
        "{stats:?}, {} connections",
        traffic.server.connection_count()
    );
    assert!(stats.retries_succeeded > 0 && stats.calls_given_up > 0);
    assert!(
        answered > ROUNDS * calls * 3 / 4,
        "most calls should get through"
    );
}
