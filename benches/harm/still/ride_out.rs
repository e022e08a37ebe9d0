//! Workers that share a job queue keep their jobs through an outage, and spare the upstream.

use super::{Check, Reading};
use crate::scenario::{Callers, Dice, Kind, Scenario};
use crate::simulation::{Contender, Run, Subject, play};

pub const CHECK: Check = Check {
    name: "ride-out",
    targets: &[
        "jobs lost, % (1)",
        "share of naive's requests, fast failures (0.1)",
        "share of naive's requests, slow failures (0.1)",
    ],
    draw,
    measure,
};

/// From these up, the load on the dead upstream is judged too.
const MANY_WORKERS: usize = 50;
const LONG: f64 = 10.0;

fn draw(seed: u64, dice: &mut Dice, subject: Subject) -> Scenario {
    let (workers, lasts) = if dice.chance(0.5) {
        (MANY_WORKERS..=300, LONG..=25.0)
    } else {
        (2..=300, 0.05..=25.0)
    };
    let (workers, lasts) = (dice.count(workers), dice.log_uniform(lasts));
    let kind = if lasts < 6.0 {
        Kind::Blip
    } else {
        Kind::Outage
    };
    let latency = dice.log_uniform(subject.latencies());
    let mut scenario = Scenario::draw_rest(seed, dice, kind, Callers::Workers(workers), latency);
    scenario.lasts = lasts;
    // A naive worker gives up on a job in 0.7 s on average, and must not run out of them.
    let given_up = (workers as f64 * lasts / 0.6) as usize;
    scenario.jobs = scenario.jobs.max(scenario.warm_jobs + given_up);
    scenario
}

fn measure(scenario: &Scenario, subject: Subject) -> Vec<Option<Reading>> {
    let ours = play(scenario, subject, Contender::Subject);
    let lost = scenario.scored_jobs().filter(|&job| !ours.is_done(job));
    let value = 100.0 * lost.count() as f64 / scenario.scored_jobs().count() as f64;
    let met = value <= 1.0;
    let mut readings = vec![Some(Reading { value, met }), None, None];

    if matches!(scenario.callers, Callers::Workers(MANY_WORKERS..)) && scenario.lasts >= LONG {
        let failed = |run: &Run| run.requests.iter().filter(|r| r.failed).count() as f64;
        let value = failed(&ours) / failed(&play(scenario, subject, Contender::Naive));
        let met = value < 0.1;
        // With slow failures, each worker's first request alone can be a tenth of naive's.
        let target = if scenario.fast_failure.is_some() {
            1
        } else {
            2
        };
        readings[target] = Some(Reading { value, met });
    }
    readings
}
