//! Random stacks, scripts and cancellations, judged by an oracle that shares no code with the crate.

mod caller;
mod dice;
mod gauge;
mod oracle;
mod plan;
mod scenario;
mod stack;
mod stream;
mod upstream;

use std::ops::Range;

use futures_util::future::join_all;
use tokio::runtime::Builder;
use tower_steady::testing::seed_jitter;

use crate::size::{long_run, setting};
use scenario::{CALLS, Clock, Endings, play};

/// `STRESS_SEED` names the first, so that a failure can be played again.
fn seeds(calls: u64) -> Range<u64> {
    let first = setting("STRESS_SEED").unwrap_or(0);
    first..first + calls.div_ceil(CALLS)
}

fn in_paused_time(calls: u64) -> Endings {
    total(seeds(calls).map(|seed| {
        seed_jitter(seed);
        let mut runtime = Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(play(seed, Clock::Paused))
    }))
}

/// Scenarios spend most of their time waiting, so many run at once.
fn on_threads(calls: u64) -> Endings {
    let mut runtime = Builder::new_multi_thread();
    let runtime = runtime.worker_threads(4).enable_time().build().unwrap();
    let seeds: Vec<_> = seeds(calls).collect();
    total(seeds.chunks(500).flat_map(|seeds| {
        runtime.block_on(join_all(seeds.iter().map(|&seed| play(seed, Clock::Real))))
    }))
}

fn total(all: impl Iterator<Item = Endings>) -> Endings {
    let mut total = Endings::new();
    for (way, count) in all.flatten() {
        *total.entry(way).or_default() += count;
    }
    println!("{total:#?}");
    total
}

/// A run that missed a way to end would prove less than it seems to.
#[track_caller]
fn assert_varied(endings: &Endings) {
    for way in [
        "succeeded",
        "not_retryable",
        "not_safe_to_repeat",
        "body_not_replayable",
        "retries_exhausted",
        "budget_exhausted",
        "delay_too_long",
        "deadline",
        "refused",
        "retry_disabled",
        "fell_back",
        "dropped",
    ] {
        assert!(endings.contains_key(way), "no call ended as {way}");
    }
}

#[test]
fn promises_hold_in_paused_time() {
    assert_varied(&in_paused_time(20_000));
}

#[test]
fn promises_hold_on_several_threads() {
    assert!(on_threads(2_000).contains_key("succeeded"));
}

#[test]
#[ignore = "a long run, of STRESS_CALLS calls"]
fn promises_hold_for_long_in_paused_time() {
    assert_varied(&in_paused_time(long_run()));
}

#[test]
#[ignore = "a long run, of STRESS_CALLS calls"]
fn promises_hold_for_long_on_several_threads() {
    assert!(on_threads(long_run()).contains_key("succeeded"));
}
