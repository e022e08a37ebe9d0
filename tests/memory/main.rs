//! The stated totals of memory, against what the allocator has handed out.

#[path = "../support/mod.rs"]
mod support;

mod deduplication;
mod replay;

use std::{alloc::System, convert::Infallible, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::{runtime::Builder, time::sleep};
use tower_steady::Body;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const MIB: usize = 1 << 20;
const CROWD: usize = 2000;
/// For each call, the chunk in its hands and its tasks, which are no buffer's.
const CROWD_ITSELF: usize = CROWD * (CHUNK + (8 << 10));
const CHUNK: usize = 16 << 10;

fn allocated() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

/// Runs `test` alone on paused time, and returns the most bytes that it held at any tick.
fn peak_of(test: impl Future<Output = ()>) -> usize {
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    let mut runtime = Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let before = allocated();
    let mut peak = before;
    let watch = async {
        loop {
            sleep(Duration::from_millis(5)).await;
            peak = peak.max(allocated());
        }
    };
    runtime.block_on(async { tokio::select!(() = test => {}, () = watch => {}) });
    println!("peak: {} MiB", (peak - before) / MIB);
    peak - before
}

/// A stream of new chunks, one every 10 ms.
fn streamed(len: usize) -> Body {
    Body::new(StreamBody::new(stream::iter(0..len / CHUNK).then(
        async |_| {
            sleep(Duration::from_millis(10)).await;
            Ok::<_, Infallible>(Frame::data(Bytes::from(vec![b'x'; CHUNK])))
        },
    )))
}

/// Reads a body without keeping it.
async fn length(body: impl http_body::Body<Data = Bytes, Error: std::fmt::Debug>) -> usize {
    let chunks = body.into_data_stream();
    chunks
        .fold(0, async |len, chunk| len + chunk.unwrap().len())
        .await
}
