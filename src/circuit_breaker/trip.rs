//! Decides from a closed circuit's results when it opens.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::machine::{Sample, Ticket};
use super::rules::Rules;
use super::window::{MAX_OUT_OF_ORDER, Totals, Window};
use crate::classify::Health;

/// By default this many failures in a row open the circuit. An upstream that fails two attempts in
/// three, and so still serves most calls that retry, has such a run once in 10,000 attempts.
const RUN: usize = 20;
/// A few workers lose several jobs in such a run. So a shorter one will do if this many calls have
/// used up `USUAL_RETRIES` in it, and another is failing too.
const EXHAUSTED: usize = 3;
const USUAL_RETRIES: u32 = 3;
/// This many attempts before a run show how common failures were.
const BEFORE: u64 = 64;
/// Calls that were in flight together and break within this time lost the same connection.
const TOGETHER: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mark {
    Failed {
        retries: u32,
    },
    /// It counts neither way.
    Neutral,
}

#[derive(Debug)]
pub(super) struct Trip {
    /// Failures in a row, in the order that they ended.
    consecutive: u32,
    window: Option<Window>,
    /// The attempts that did not succeed, from a little before the newest that did.
    marked: BTreeMap<u64, Mark>,
    newest_success: u64,
    newest_failure: u64,
    first: u64,
    /// The failures between two successes, on average, before the run that last opened the
    /// circuit. It stands in for runs that start too soon after the closing to tell.
    pub(super) usual_run: f64,
    /// The first broken connection since a success: when, and the first ticket issued after it.
    first_break: Option<(Instant, Ticket)>,
}

impl Trip {
    pub(super) fn new(rules: &Rules, first: Ticket, usual_run: f64) -> Self {
        Self {
            consecutive: 0,
            window: (rules.needs_window()).then(|| Window::new(rules.window, first.0)),
            marked: BTreeMap::new(),
            newest_success: 0,
            newest_failure: 0,
            first: first.0,
            usual_run,
            first_break: None,
        }
    }

    /// Returns the rule that the result breaks, if any. `next` is the next ticket to be issued.
    pub(super) fn record(
        &mut self,
        rules: &Rules,
        ticket: Ticket,
        sample: &Sample,
        next: Ticket,
        now: Instant,
    ) -> Option<&'static str> {
        let mut health = sample.health;
        match health {
            Health::Success => (self.consecutive, self.first_break) = (0, None),
            Health::Failure => self.consecutive = self.consecutive.saturating_add(1),
            Health::Throttled | Health::Neutral => {}
        }
        if (rules.consecutive_failures).is_some_and(|limit| self.consecutive >= limit) {
            return Some("consecutive_failures");
        }
        if health == Health::Failure && sample.broke && self.is_same_break(ticket, next, now) {
            health = Health::Neutral;
        }
        if rules.is_automatic() && self.completes_run(ticket, health, sample.retries) {
            return Some("failure_rate");
        }
        let result = match health {
            Health::Success | Health::Failure => {
                Totals::one(health == Health::Failure, sample.slow)
            }
            // A caller that left after the threshold has still seen a slow call.
            _ if sample.slow => Totals::one(false, true),
            _ => Totals::default(),
        };
        rules.reason_to_open(self.window.as_mut()?.record(ticket.0, result, now))
    }

    /// One lost HTTP/2 connection breaks all of its streams at once, which is one piece of evidence.
    fn is_same_break(&mut self, ticket: Ticket, next: Ticket, now: Instant) -> bool {
        let Some((at, sent_after)) = self.first_break else {
            self.first_break = Some((now, next));
            return false;
        };
        ticket < sent_after && now - at < TOGETHER
    }

    /// Judges attempts in the order that they were sent, since failures often return much sooner
    /// than successes. One that is still in flight has not failed, and so ends a run.
    fn completes_run(&mut self, Ticket(number): Ticket, health: Health, retries: u32) -> bool {
        let mark = match health {
            Health::Success => {
                self.newest_success = self.newest_success.max(number);
                self.marked = self.marked.split_off(&number.saturating_sub(BEFORE));
                return false;
            }
            Health::Failure => Mark::Failed { retries },
            _ if self.marked.is_empty() => return false,
            _ => Mark::Neutral,
        };
        self.marked.insert(number, mark);
        if self.marked.len() > MAX_OUT_OF_ORDER {
            self.marked.pop_first();
        }
        if mark == Mark::Neutral || number <= self.newest_success {
            return false;
        }
        self.newest_failure = self.newest_failure.max(number);
        let earlier = self.marked.range(self.newest_success + 1..=number).rev();
        let earlier = earlier
            .zip(0..)
            .take_while(|((other, _), by)| number - *other == *by);
        let start = number + 1 - earlier.count() as u64;
        let run = self.marked.range(start..).zip(start..);
        let run = run.take_while(|((other, _), next)| *other == next);

        // Where most attempts were failing already, long runs come by chance, and a retry is
        // likely to fail because of its own request.
        let mut usual_run = self.usual_run;
        if start - self.first >= RUN as u64 {
            let from = start.saturating_sub(BEFORE).max(self.first);
            let before = self.marked.range(from..start);
            let succeeded = start - from - before.clone().count() as u64;
            let failed = before.filter(|(_, mark)| **mark != Mark::Neutral).count();
            usual_run = failed as f64 / succeeded.max(1) as f64;
        }
        let (mut firsts, mut repeats, mut exhausted) = (0, 0, 0);
        for ((_, mark), _) in run {
            match *mark {
                Mark::Failed { retries: 0 } => firsts += 1,
                Mark::Failed { retries } if usual_run <= 1.0 => {
                    repeats += 1;
                    exhausted += usize::from(retries == USUAL_RETRIES);
                }
                _ => {}
            }
        }
        let is_complete = (firsts + repeats) as f64 >= RUN as f64 * usual_run.max(1.0)
            || (retries == USUAL_RETRIES && exhausted >= EXHAUSTED && firsts > exhausted);
        if is_complete {
            self.usual_run = usual_run;
        }
        is_complete
    }

    pub(super) fn is_clean(&self) -> bool {
        self.consecutive == 0
            && self.newest_failure <= self.newest_success
            && self.window.as_ref().is_none_or(Window::is_clean)
    }

    pub(super) fn needs_successes(&self) -> bool {
        !self.is_clean() || self.window.as_ref().is_some_and(Window::needs_successes)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Whether the default rule opens the circuit at any of these results, all sent beforehand.
    fn opens(results: impl IntoIterator<Item = (u64, Health)>) -> bool {
        let rules = Rules::default();
        let mut trip = Trip::new(&rules, Ticket(1), 0.0);
        results.into_iter().any(|(number, health)| {
            let sample = Sample::new(health, false);
            (trip.record(
                &rules,
                Ticket(number),
                &sample,
                Ticket(1000),
                Instant::now(),
            ))
            .is_some()
        })
    }

    /// Runs of failures of these lengths with a success after each, ending in any order.
    fn runs(lengths: std::ops::Range<usize>) -> impl Strategy<Value = Vec<(u64, Health)>> {
        prop::collection::vec(lengths, 1..8).prop_flat_map(|lengths| {
            let run =
                |length| std::iter::repeat_n(Health::Failure, length).chain([Health::Success]);
            Just(Vec::from_iter((1..).zip(lengths.into_iter().flat_map(run)))).prop_shuffle()
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn shorter_runs_never_open_it_in_whatever_order_they_end(results in runs(0..RUN)) {
            prop_assert!(!opens(results));
        }

        #[test]
        fn a_full_run_with_no_later_success_opens_it_in_any_order(results in runs(RUN..2 * RUN)) {
            prop_assert!(opens(results.into_iter().filter(|(_, health)| *health == Health::Failure)));
        }

        #[test]
        fn throttled_attempts_neither_end_a_run_nor_lengthen_it(failed in prop::collection::vec(any::<bool>(), 0..80)) {
            let health = |failed: &bool| if *failed { Health::Failure } else { Health::Throttled };
            let failures = failed.iter().filter(|failed| **failed).count();
            prop_assert_eq!(opens((1..).zip(failed.iter().map(health))), failures >= RUN);
        }
    }
}
