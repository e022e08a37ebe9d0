//! Judges many scenarios, and counts those that fall short.

use crate::parallel;
use crate::scenario::{Kind, Scenario};
use crate::simulation::Subject;
use crate::table::Table;
use crate::verdict::{Shortfall, Verdict, play_all};

pub struct Survey {
    results: Vec<(Scenario, Result<Verdict, &'static str>)>,
}

#[derive(Default)]
pub struct Counts {
    pub scenarios: usize,
    pub short: usize,
    pub worse_than_bare: usize,
}

impl Survey {
    /// The kinds are of one set. Seeds that draw another of that set are skipped and not counted.
    pub fn run(subject: Subject, first_seed: u64, count: usize, kinds: &[Kind]) -> Self {
        let scenarios: Vec<_> = (first_seed..)
            .map(|seed| Scenario::draw(seed, kinds[0].set(), subject.latencies()))
            .filter(|scenario| kinds.contains(&scenario.kind))
            .take(count)
            .collect();
        let verdicts = parallel::map(&scenarios, move |scenario| {
            Verdict::new(scenario, &play_all(scenario, subject))
        });
        Self {
            results: scenarios.into_iter().zip(verdicts).collect(),
        }
    }

    pub fn counts(&self, kind: Option<Kind>) -> Counts {
        let mut counts = Counts::default();
        for (scenario, verdict) in &self.results {
            if kind.is_some_and(|kind| kind != scenario.kind) {
                continue;
            }
            // The bare client always ends, so a run that does not is worse.
            let shortfalls = match verdict {
                Ok(verdict) => &verdict.shortfalls[..],
                Err(_) => &[Shortfall::NeverEnds],
            };
            let worse = |rule| matches!(rule, Shortfall::WorseThanBare | Shortfall::NeverEnds);
            counts.scenarios += 1;
            counts.short += usize::from(!shortfalls.is_empty());
            counts.worse_than_bare += usize::from(shortfalls.iter().copied().any(worse));
        }
        counts
    }

    pub fn print(&self, title: &str) {
        for (scenario, verdict) in &self.results {
            match verdict {
                Ok(verdict) if verdict.shortfalls.is_empty() => {}
                Ok(verdict) => println!("{scenario} | {verdict}"),
                Err(reason) => println!("{scenario} | {reason}"),
            }
        }
        let mut table = Table::new(["Trouble", "Scenarios", "Short", "Worse than bare"]);
        let kinds = Kind::SETS.concat().into_iter();
        for kind in kinds.map(Some).chain([None]) {
            let counts = self.counts(kind);
            let cells = [counts.scenarios, counts.short, counts.worse_than_bare];
            if counts.scenarios > 0 {
                table.row(kind.map_or("all", Kind::name), cells.map(|n| n.to_string()));
            }
        }
        table.print(title);
    }
}
