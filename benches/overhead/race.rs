//! Contenders that do the same job, and the table that compares them.

use crate::contender::{Contender, Shape};
use crate::table::Table;

pub struct Race {
    pub name: &'static str,
    pub title: &'static str,
    pub shapes: &'static [Shape],
    /// What is subtracted from each figure, if anything.
    pub baseline: Option<Contender>,
    pub contenders: Vec<Contender>,
    pub targets: Vec<Target>,
}

/// One contender may cost at most this share of the cheapest of some others.
pub struct Target {
    of: &'static str,
    at_most: f64,
    against: Vec<&'static str>,
}

impl Target {
    pub fn new(of: &'static str, at_most: f64, against: &[&'static str]) -> Self {
        Self {
            of,
            at_most,
            against: against.to_vec(),
        }
    }
}

impl Race {
    /// The contenders, then the baseline.
    pub fn entrants(&self) -> impl Iterator<Item = &Contender> {
        self.contenders.iter().chain(&self.baseline)
    }

    /// Prints a column for each shape. `measure` gives a figure for each of the entrants.
    pub fn report(&self, unit: &str, decimals: usize, measure: impl Fn(Shape) -> Vec<f64>) {
        let columns: Vec<_> = self
            .shapes
            .iter()
            .map(|&shape| self.less_baseline(measure(shape)))
            .collect();
        let mut table = Table::new(
            [unit]
                .into_iter()
                .chain(self.shapes.iter().map(|shape| shape.label)),
        );
        for (index, entrant) in self.entrants().enumerate() {
            let note = if index < self.contenders.len() {
                ""
            } else {
                " (subtracted above)"
            };
            let cells = columns
                .iter()
                .map(|column| format!("{:.decimals$}", column[index]));
            table.row(&format!("{}{note}", entrant.name), cells);
        }
        for target in &self.targets {
            let Target {
                of,
                against,
                at_most,
            } = target;
            let against = match against[..] {
                [only] => only,
                _ => "fastest library",
            };
            let label = format!("{of} / {against} (target {at_most}x)");
            table.row(
                &label,
                columns.iter().map(|column| self.ratio(target, column)),
            );
        }
        table.print(self.title);
    }

    fn less_baseline(&self, mut figures: Vec<f64>) -> Vec<f64> {
        if let (contenders, [baseline]) = figures.split_at_mut(self.contenders.len()) {
            contenders
                .iter_mut()
                .for_each(|figure| *figure -= *baseline);
        }
        figures
    }

    fn ratio(&self, target: &Target, column: &[f64]) -> String {
        let figure = |name: &&str| {
            column[self
                .entrants()
                .position(|entrant| entrant.name == *name)
                .unwrap()]
        };
        let best = target
            .against
            .iter()
            .map(figure)
            .fold(f64::INFINITY, f64::min);
        let ratio = figure(&target.of) / best;
        format!(
            "{ratio:.2}x{}",
            if ratio <= target.at_most {
                ""
            } else {
                " missed"
            }
        )
    }
}
