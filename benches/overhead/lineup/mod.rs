//! Who runs against whom. A contender is one line.

mod failures;
mod layers;
mod stacks;

use std::time::Duration;

use tower_steady::{RateLimitLayer, ResilienceLayer};

use crate::call::Bare;
use crate::contender::{Contender, SHAPES};
use crate::race::{Race, Target};

const DEADLINE: Duration = Duration::from_secs(30);
const ATTEMPT: Duration = Duration::from_secs(10);
/// Calls a second, and the burst: never reached.
const RATE: u32 = 100_000_000;

pub fn races() -> Vec<Race> {
    vec![
        stacks::whole(),
        layers::timeout(),
        layers::key(),
        layers::retry(),
        layers::breaker(),
        layers::rate_limit(),
        failures::race(),
        #[cfg(feature = "metrics")]
        stacks::with_metrics(),
    ]
}

fn healthy(
    name: &'static str,
    title: &'static str,
    contenders: Vec<Contender>,
    targets: Vec<Target>,
) -> Race {
    let baseline = Some(Contender::new("bare", || Bare));
    Race {
        name,
        title,
        shapes: &SHAPES,
        baseline,
        contenders,
        targets,
    }
}

fn preset() -> ResilienceLayer {
    ResilienceLayer::new()
        .deadline(DEADLINE)
        .attempt_timeout(ATTEMPT)
        .idempotency_keys()
        .rate_limit(ample_rate())
}

fn ample_rate() -> RateLimitLayer {
    RateLimitLayer::per_second(RATE.into()).burst(RATE.into())
}
