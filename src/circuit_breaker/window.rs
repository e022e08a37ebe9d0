//! The recent results of a closed circuit.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// A time window slides in steps of this fraction of its length.
const STEPS: u32 = 64;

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

    pub(super) fn is_clean(&self) -> bool {
        self.failed == 0 && self.slow == 0
    }
}

#[derive(Debug)]
pub(super) enum Window {
    /// Lists only the bad calls, by number, so a healthy dependency allocates nothing.
    Calls {
        size: u32,
        seen: u64,
        bad: VecDeque<(u64, Totals)>,
        totals: Totals,
    },
    Time {
        length: Duration,
        steps: VecDeque<(Instant, Totals)>,
        totals: Totals,
    },
}

impl Window {
    pub(super) fn new(span: Span) -> Self {
        let totals = Totals::default();
        match span {
            Span::Calls(size) => Self::Calls {
                size,
                seen: 0,
                bad: VecDeque::new(),
                totals,
            },
            Span::Time(length) => Self::Time {
                length,
                steps: VecDeque::new(),
                totals,
            },
        }
    }

    /// Adds one result and returns what the window now holds.
    pub(super) fn record(&mut self, result: Totals, now: impl FnOnce() -> Instant) -> Totals {
        match self {
            Self::Calls {
                size,
                seen,
                bad,
                totals,
            } => {
                *seen += 1;
                totals.add(result);
                if !result.is_clean() {
                    bad.push_back((*seen, result));
                }
                if let Some(leaving) = seen
                    .checked_sub(u64::from(*size))
                    .filter(|number| *number > 0)
                {
                    let was_bad = bad.front().is_some_and(|(number, _)| *number == leaving);
                    let left = if was_bad { bad.pop_front() } else { None };
                    totals.subtract(left.map_or(Totals::one(false, false), |(_, result)| result));
                }
                *totals
            }
            Self::Time {
                length,
                steps,
                totals,
            } => {
                let now = now();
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
        let (Self::Calls { totals, .. } | Self::Time { totals, .. }) = self;
        totals.is_clean()
    }

    /// Whether one more good call would leave it as it is.
    pub(super) fn is_saturated_with_successes(&self) -> bool {
        matches!(self, Self::Calls { size, totals, .. } if totals.calls == u64::from(*size) && totals.is_clean())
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
            let mut window = Window::new(Span::Calls(size));
            for (index, &(failed, slow)) in results.iter().enumerate() {
                let mut expected = Totals::default();
                for &(failed, slow) in results[..=index].iter().rev().take(size as usize) {
                    expected.add(Totals::one(failed, slow));
                }
                prop_assert_eq!(window.record(Totals::one(failed, slow), Instant::now), expected);
            }
        }

        #[test]
        fn a_time_window_slides_to_within_one_step(gaps in prop::collection::vec(0..300u64, 1..200)) {
            let length = Duration::from_millis(1280);
            let mut window = Window::new(Span::Time(length));
            let mut times = vec![];
            for gap in gaps {
                let now = times.last().copied().unwrap_or_else(Instant::now) + Duration::from_millis(gap);
                times.push(now);
                let within = |span| times.iter().filter(|time| now - **time < span).count() as u64;
                let calls = window.record(Totals::one(true, false), || now).calls;
                prop_assert!((within(length - length / STEPS)..=within(length)).contains(&calls));
            }
        }
    }
}
