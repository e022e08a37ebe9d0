//! Heap allocations a call, for the contenders of the `overhead` benchmark. An argument picks one table.
//!
//! This is a program of its own because counting slows each allocation, most of all across
//! threads, and that would flatter whichever contender allocates least.

#[path = "../common/call.rs"]
mod call;
mod contender;
mod lineup;
#[path = "../common/message.rs"]
mod message;
#[path = "../common/peers/mod.rs"]
mod peers;
mod race;
#[path = "../common/table.rs"]
mod table;

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

use contender::{Running, SHAPES};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const CALLS: usize = 32_000;

fn main() {
    let only = std::env::args().skip(1).find(|arg| arg != "--bench");
    let mut races = lineup::races();
    races.retain(|race| only.as_ref().is_none_or(|name| name == race.name));
    assert!(
        !races.is_empty(),
        "no table has that name; `overhead help` lists them"
    );
    for mut race in races {
        // The targets are for time, and a second thread allocates nothing more.
        race.targets.clear();
        race.shapes = &SHAPES[..race.shapes.len().min(2)];
        race.report("allocations a call", 1, |shape| {
            race.entrants()
                .map(|entrant| count(&entrant.start(shape)))
                .collect()
        });
    }
}

fn count(entrant: &Running) -> f64 {
    entrant.time(CALLS);
    let region = Region::new(ALLOCATOR);
    entrant.time(CALLS);
    let change = region.change();
    (change.allocations + change.reallocations) as f64 / CALLS as f64
}
