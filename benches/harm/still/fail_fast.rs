//! Under steady arrivals, calls fail quickly once an outage is 10 s old.

use super::{Check, Reading};
use crate::scenario::{Callers, Dice, Kind, Scenario};
use crate::simulation::{Contender, Subject, play};
use crate::verdict::median;

pub const CHECK: Check = Check {
    name: "fail-fast",
    targets: &["median call, s (0.01)", "slowest call, s (3)"],
    draw,
    measure,
};

const SETTLED: f64 = 10.0;
const LONGEST_CALL: f64 = 3.0;

/// No client can know of an outage before a failure returns, nor end a probe sooner.
fn slowest_failure(scenario: &Scenario) -> f64 {
    let slow = scenario.latency * (1.0 + scenario.jitter);
    scenario.fast_failure.unwrap_or(slow)
}

fn draw(seed: u64, dice: &mut Dice, subject: Subject) -> Scenario {
    let callers = Callers::Arrivals(dice.log_uniform(1.0..=200.0));
    let latency = dice.log_uniform(subject.latencies());
    let mut scenario = Scenario::draw_rest(seed, dice, Kind::Outage, callers, latency);
    scenario.lasts = slowest_failure(&scenario) + dice.log_uniform(20.0..=60.0);
    let jobs = scenario.callers.throughput(latency) * (scenario.lasts + 5.0);
    scenario.jobs = scenario.warm_jobs + jobs as usize;
    scenario
}

fn measure(scenario: &Scenario, subject: Subject) -> Vec<Option<Reading>> {
    let run = play(scenario, subject, Contender::Subject);
    let onset = run.onset.unwrap_or(0.0);
    let failure = slowest_failure(scenario);
    // A call that starts later may be served after the outage, and take as long as any answer.
    let judged = onset + failure + SETTLED..onset + scenario.lasts - LONGEST_CALL;

    let jobs = run.jobs.iter().flatten();
    let jobs = jobs.filter(|job| judged.contains(&job.started));
    let mut latencies: Vec<_> = jobs.map(|job| job.latency()).collect();
    if !run.ended() {
        latencies.push(f64::INFINITY);
    }
    let slowest = latencies.iter().copied().fold(0.0, f64::max);
    let slowest = (slowest - failure).max(0.0);
    let reading = |value: f64, limit: f64| {
        // Times are whole milliseconds, so the margin only covers a rounding error.
        let met = value <= limit + 1e-6;
        Some(Reading { value, met })
    };
    vec![
        reading(median(latencies), 0.01),
        reading(slowest, LONGEST_CALL),
    ]
}
