//! A crowd on one limiter, of which every other caller gives up. Time is paused, so only work counts.

use std::time::Duration;

use futures_util::FutureExt;
use stats_alloc::Region;
use tokio::time::sleep;
use tower::Layer;
use tower_steady::RateLimitLayer;

use crate::call::{Bare, Caller, succeeds};
use crate::table::Table;
use crate::{ALLOCATOR, ROUNDS, bytes_held, nanos, ratio, rounds};

const CROWDS: [usize; 2] = [100, 100_000];
const WAITERS_A_ROUND: usize = 100_000;
/// The limiter lets one waiter through in this time.
const TURN: Duration = Duration::from_millis(2);

pub fn report() {
    let mut table = Table::new([
        "ns a waiter",
        "100 waiters",
        "100,000 waiters",
        "ratio (target 2x)",
        "bytes a waiter",
    ]);
    table.row("on one limiter", measure(on_a_limiter));
    table.row("on Tokio timers, for scale", measure(on_timers));
    table.print("Waiters, half of them cancelled");
}

fn measure(crowd_of: impl AsyncFn(usize) -> usize) -> [String; 4] {
    let mut bytes = 0;
    let times = rounds::medians(ROUNDS, &CROWDS, |&size| {
        let crowds = async {
            for _ in 0..WAITERS_A_ROUND / size {
                bytes = crowd_of(size).await / size;
            }
        };
        nanos(true, crowds) / WAITERS_A_ROUND as f64
    });
    [
        format!("{:.0}", times[0]),
        format!("{:.0}", times[1]),
        ratio(times[1], times[0]),
        bytes.to_string(),
    ]
}

async fn on_a_limiter(size: usize) -> usize {
    let mut client = RateLimitLayer::new(1, TURN).max_queue(size).layer(Bare);
    let caller = Caller::new();
    // This takes the only token, so that everyone has to wait.
    assert!(succeeds(&mut client, caller.request()).await);
    crowd(size, |_| {
        let (mut client, request) = (client.clone(), caller.request());
        async move { succeeds(&mut client, request).await }
    })
    .await
}

/// The same tasks and requests with no limiter, which shows what a crowd costs in cache misses alone.
async fn on_timers(size: usize) -> usize {
    let caller = Caller::new();
    crowd(size, |place| {
        let request = caller.request();
        sleep(TURN * (place as u32 / 2 + 1)).then(async |()| succeeds(&mut Bare, request).await)
    })
    .await
}

/// Gives the bytes that the crowd held while all of it waited.
async fn crowd<F: Future<Output = bool> + Send + 'static>(
    size: usize,
    waiter: impl Fn(usize) -> F,
) -> usize {
    let region = Region::new(ALLOCATOR);
    let tasks: Vec<_> = (0..size).map(|place| tokio::spawn(waiter(place))).collect();
    // Paused time moves only when every task is waiting.
    sleep(TURN / 2).await;
    let bytes = bytes_held(&region);
    tasks.iter().step_by(2).for_each(|task| task.abort());
    for (place, task) in tasks.into_iter().enumerate() {
        assert_eq!(task.await.ok(), (place % 2 == 1).then_some(true));
    }
    bytes
}
