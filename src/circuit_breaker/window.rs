//! The recent results of a closed circuit.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

/// A time window slides in steps of this fraction of its length.
const STEPS: u32 = 64;
/// How many results are kept while those of the calls sent around them are still to come.
pub(super) const MAX_OUT_OF_ORDER: usize = 8192;

#[derive(Clone, Copy, Debug)]
pub(super) enum Span {
    Calls(u32),
    Time(Duration),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Totals {
    pub(super) calls: u64,
    pub(super) failed: u64,
    pub(super) slow: u64,
}

impl Totals {
    pub(super) fn one(failed: bool, slow: bool) -> Self {
        Self {
            calls: 1,
            failed: failed.into(),
            slow: slow.into(),
        }
    }

    fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.failed += other.failed;
        self.slow += other.slow;
    }

    fn subtract(&mut self, other: Self) {
        self.calls -= other.calls;
        self.failed -= other.failed;
        self.slow -= other.slow;
    }

    fn is_bad(&self) -> bool {
        self.failed > 0 || self.slow > 0
    }
}

#[derive(Debug)]
pub(super) enum Window {
    /// Lists calls by the order in which they were sent, and only those that were bad or count
    /// neither way. So a healthy dependency records nothing.
    Calls {
        size: u32,
        first: u64,
        marked: BTreeMap<u64, Totals>,
        good_in_a_row: u32,
    },
    Time {
        length: Duration,
        steps: VecDeque<(Instant, Totals)>,
        totals: Totals,
    },
}

impl Window {
    /// `first` is the number of the first call that it covers.
    pub(super) fn new(span: Span, first: u64) -> Self {
        match span {
            Span::Calls(size) => Self::Calls {
                size,
                first,
                marked: BTreeMap::new(),
                good_in_a_row: 0,
            },
            Span::Time(length) => Self::Time {
                length,
                steps: VecDeque::new(),
                totals: Totals::default(),
            },
        }
    }

    /// Adds the result of call `number`, and returns what the window that ends there holds.
    pub(super) fn record(&mut self, number: u64, result: Totals, now: Instant) -> Totals {
        match self {
            Self::Calls {
                size,
                first,
                marked,
                good_in_a_row,
            } => {
                if result.is_bad() || (result.calls == 0 && !marked.is_empty()) {
                    marked.insert(number, result);
                }
                *good_in_a_row = match result.is_bad() {
                    true => 0,
                    false => good_in_a_row.saturating_add(result.calls as u32),
                };
                if *good_in_a_row >= *size {
                    marked.clear();
                } else if marked.len() > *size as usize + MAX_OUT_OF_ORDER {
                    marked.pop_first();
                }
                ending_at(number, *size, *first, marked)
            }
            Self::Time {
                length,
                steps,
                totals,
            } => {
                while let Some(&(_, step)) =
                    steps.front().filter(|(start, _)| now - *start >= *length)
                {
                    totals.subtract(step);
                    steps.pop_front();
                }
                match steps.back_mut() {
                    Some((start, step)) if now - *start <= *length / STEPS => step.add(result),
                    _ => steps.push_back((now, result)),
                }
                totals.add(result);
                *totals
            }
        }
    }

    pub(super) fn is_clean(&self) -> bool {
        match self {
            Self::Calls { marked, .. } => marked.is_empty(),
            Self::Time { totals, .. } => !totals.is_bad(),
        }
    }

    pub(super) fn needs_successes(&self) -> bool {
        matches!(self, Self::Time { .. }) || !self.is_clean()
    }
}

fn ending_at(last: u64, size: u32, first: u64, marked: &BTreeMap<u64, Totals>) -> Totals {
    let (mut totals, mut skipped) = (Totals::default(), 0);
    for (number, result) in marked.range(..=last).rev() {
        if last - number - skipped >= size.into() {
            break;
        }
        totals.add(*result);
        skipped += 1 - result.calls;
    }
    Totals {
        calls: (last + 1 - first - skipped).min(size.into()),
        ..totals
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_count_window_holds_exactly_the_last_calls(size in 1..20u32, results: Vec<(bool, bool)>) {
            let mut window = Window::new(Span::Calls(size), 0);
            for (index, &(failed, slow)) in results.iter().enumerate() {
                let mut expected = Totals::default();
                for &(failed, slow) in results[..=index].iter().rev().take(size as usize) {
                    expected.add(Totals::one(failed, slow));
                }
                prop_assert_eq!(window.record(index as u64, Totals::one(failed, slow), Instant::now()), expected);
            }
        }

        #[test]
        fn failures_that_return_first_are_a_share_of_all_that_were_sent(every in 2..10u64) {
            let mut window = Window::new(Span::Calls(30), 0);
            for number in (0..300).filter(|number| number % every == every - 1) {
                let totals = window.record(number, Totals::one(true, false), Instant::now());
                prop_assert_eq!(totals.failed, totals.calls.div_ceil(every));
            }
        }

        #[test]
        fn a_time_window_slides_to_within_one_step(gaps in prop::collection::vec(0..300u64, 1..200)) {
            let length = Duration::from_millis(1280);
            let mut window = Window::new(Span::Time(length), 0);
            let mut times = vec![];
            for gap in gaps {
                let now = times.last().copied().unwrap_or_else(Instant::now) + Duration::from_millis(gap);
                times.push(now);
                let within = |span| times.iter().filter(|time| now - **time < span).count() as u64;
                let calls = window.record(0, Totals::one(true, false), now).calls;
                prop_assert!((within(length - length / STEPS)..=within(length)).contains(&calls));
            }
        }
    }
}
