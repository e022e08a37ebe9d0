//! What must stay true while no harm is done: a client that only retried would fail these.

mod fail_fast;
mod recovery;
mod ride_out;

use crate::parallel;
use crate::scenario::{Dice, Scenario};
use crate::simulation::Subject;
use crate::table::Table;
use crate::verdict::median;

/// A measurement of one scenario, and whether it meets its target.
#[derive(Clone, Copy)]
struct Reading {
    value: f64,
    met: bool,
}

#[derive(Clone, Copy)]
pub struct Check {
    pub name: &'static str,
    /// A label for each of the readings that `measure` gives.
    targets: &'static [&'static str],
    draw: fn(u64, &mut Dice, Subject) -> Scenario,
    /// `None` where a target does not apply to the scenario.
    measure: fn(&Scenario, Subject) -> Vec<Option<Reading>>,
}

pub const CHECKS: [Check; 3] = [fail_fast::CHECK, ride_out::CHECK, recovery::CHECK];

impl Check {
    pub fn scenario(self, seed: u64, subject: Subject) -> Scenario {
        (self.draw)(seed, &mut Dice::new(seed), subject)
    }

    /// Prints each miss, and gives the readings of each target.
    fn run(self, subject: Subject, first_seed: u64, count: usize) -> Vec<Vec<Reading>> {
        let seeds = (first_seed..).take(count);
        let scenarios: Vec<_> = seeds.map(|seed| self.scenario(seed, subject)).collect();
        let results = parallel::map(&scenarios, move |s| (self.measure)(s, subject));
        let mut by_target = vec![Vec::new(); self.targets.len()];
        for (scenario, result) in scenarios.iter().zip(results) {
            let readings = result.unwrap_or_else(|reason| {
                println!("{} {scenario} | {reason}", self.name);
                let (value, met) = (f64::INFINITY, false);
                vec![Some(Reading { value, met }); self.targets.len()]
            });
            for (index, reading) in readings.into_iter().enumerate() {
                if let Some(Reading { value, met: false }) = reading {
                    let target = self.targets[index];
                    println!("{} {scenario} | {target}: {value:.3}", self.name);
                }
                by_target[index].extend(reading);
            }
        }
        by_target
    }
}

pub fn print(subject: Subject, first_seed: u64, count: usize) {
    let mut table = Table::new(["Check", "Target", "Scenarios", "Missed", "Median", "Worst"]);
    for check in CHECKS {
        let by_target = check.run(subject, first_seed, count);
        for (target, readings) in check.targets.iter().zip(by_target) {
            let values: Vec<_> = readings.iter().map(|reading| reading.value).collect();
            let worst = values.iter().copied().fold(0.0, f64::max);
            let missed = readings.iter().filter(|reading| !reading.met).count();
            let cells = [
                (*target).to_owned(),
                readings.len().to_string(),
                missed.to_string(),
                format!("{:.3}", median(values)),
                format!("{worst:.3}"),
            ];
            table.row(check.name, cells);
        }
    }
    table.print(&format!("Still true: {subject:?}, from seed {first_seed}"));
}
