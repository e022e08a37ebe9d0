//! Finds the concurrency that keeps an upstream busy without building a queue in it.
//!
//! The limit grows while latency stays near the unloaded latency. When latency rises, and
//! periodically in any case, a descent starts: the limit is at least halved each round until
//! latency stops falling. That latency becomes the new unloaded one, which tells an upstream that
//! has become slower from one that is queueing.

use std::time::Duration;

const INITIAL_LIMIT: f64 = 20.0;
/// The target latency, as a multiple of the unloaded one. Above 1, so that the upstream never
/// idles.
const AIM: f64 = 1.4;
/// The latency that starts a descent, as a multiple of the unloaded one.
const ALARM: f64 = 1.8;
/// Halving the limit helped if latency fell below this share of what it was.
const HELPED: f64 = 0.8;
const MAX_GROWTH: f64 = 1.25;
/// The share of overload answers in a round that is put down to chance.
const TOLERATED_OVERLOAD: f64 = 0.05;
/// A descent starts mid-round after this many answers in a row above `ALARM`, or the round's peak
/// of calls in flight if that is more. A very slow answer counts as up to four.
const ALARMING_STREAK: f64 = 9.0;
const MIN_ROUND: u32 = 20;
const ROUNDS_BETWEEN_DESCENTS: u32 = 60;

/// What one attempt says about the load on the upstream.
#[derive(Clone, Copy, Debug)]
pub(super) enum Sample {
    Answered(Duration),
    Overloaded,
}

/// The attempts that were admitted under one value of the limit.
#[derive(Debug, Default)]
struct Round {
    answered: u32,
    overloaded: u32,
    seconds: f64,
    peak: u32,
    alarming_streak: f64,
}

#[derive(Debug)]
pub(super) struct Search {
    limit: f64,
    max: f64,
    unloaded: Option<f64>,
    /// During a descent, the limit and the latency at the step before.
    descending_from: Option<(f64, f64)>,
    /// The share of overload answers that cutting the limit does not remove.
    background: f64,
    was_cut: bool,
    rounds_at_limit: u32,
    round_number: u64,
    round: Round,
}

impl Search {
    pub(super) fn new(max: u32) -> Self {
        let max = f64::from(max);
        Self {
            limit: INITIAL_LIMIT.min(max),
            max,
            unloaded: None,
            descending_from: None,
            background: 0.0,
            was_cut: false,
            // The first latency seen may already include a queue, so check it soon.
            rounds_at_limit: ROUNDS_BETWEEN_DESCENTS - 4,
            round_number: 0,
            round: Round::default(),
        }
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit.round() as u32
    }

    pub(super) fn round_number(&self) -> u64 {
        self.round_number
    }

    pub(super) fn note_in_flight(&mut self, calls: u32) {
        self.round.peak = self.round.peak.max(calls);
    }

    /// A sample from an earlier round describes an earlier limit, and is ignored.
    pub(super) fn record(&mut self, round_number: u64, sample: Sample) {
        if round_number != self.round_number {
            return;
        }
        match sample {
            Sample::Overloaded => self.round.overloaded += 1,
            Sample::Answered(latency) => {
                // A millisecond is the resolution of the timers on both sides.
                let latency = latency.as_secs_f64().max(1e-3);
                self.round.answered += 1;
                self.round.seconds += latency;
                let alarm = self
                    .unloaded
                    .filter(|_| self.descending_from.is_none())
                    .map(|unloaded| unloaded * ALARM);
                self.round.alarming_streak = match alarm {
                    Some(alarm) if latency > alarm => {
                        self.round.alarming_streak + (latency / alarm).powi(2).min(4.0)
                    }
                    _ => 0.0,
                };
                if self.round.alarming_streak >= ALARMING_STREAK.max(self.round.peak.into()) {
                    let limit = self.descend(self.used(), latency);
                    return self.start_round(limit);
                }
            }
        }
        if self.round.answered + self.round.overloaded >= self.round.peak.max(MIN_ROUND) {
            let limit = self.next_limit();
            self.start_round(limit);
        }
    }

    fn start_round(&mut self, limit: f64) {
        self.limit = limit.clamp(1.0, self.max);
        self.round = Round::default();
        self.round_number += 1;
    }

    /// The part of the limit that this round used. Cuts start from here, since cutting the unused
    /// part would change nothing.
    fn used(&self) -> f64 {
        self.limit.min(self.round.peak.into())
    }

    fn next_limit(&mut self) -> f64 {
        let (round, used) = (&self.round, self.used());
        let overloaded = f64::from(round.overloaded) / f64::from(round.answered + round.overloaded);
        let samples = f64::from(round.answered + round.overloaded);
        // A cut ends a real overload, so overload answers that remain after one count as
        // background.
        if std::mem::take(&mut self.was_cut) && overloaded < 0.5 {
            self.background += (overloaded - self.background) / 2.0;
        } else if overloaded < self.background {
            self.background += (overloaded - self.background) / 16.0;
        }
        let chance = self.background + 3.0 * (self.background / samples).sqrt();
        if overloaded > TOLERATED_OVERLOAD + chance || round.answered == 0 {
            (self.descending_from, self.was_cut) = (None, overloaded < 0.5);
            return used * (1.0 - overloaded + self.background).clamp(0.5, 1.0);
        }
        let latency = round.seconds / f64::from(round.answered);
        if let Some((limit_before, before)) = self.descending_from.take() {
            if latency < before * HELPED && used > 1.0 {
                return self.descend(used, latency);
            }
            self.unloaded = Some(latency);
            return limit_before;
        }
        let unloaded = *self.unloaded.get_or_insert(latency);
        let at_limit = round.peak >= self.limit();
        self.rounds_at_limit += u32::from(at_limit);
        if latency > unloaded * ALARM || self.rounds_at_limit >= ROUNDS_BETWEEN_DESCENTS {
            self.descend(used, latency)
        } else if at_limit {
            self.limit * (unloaded * AIM / latency).clamp(1.0, MAX_GROWTH)
        } else {
            self.limit
        }
    }

    fn descend(&mut self, from: f64, latency: f64) -> f64 {
        self.descending_from = Some((from, latency));
        self.rounds_at_limit = 0;
        // If the whole rise is queueing, this much of the limit is enough.
        let enough = self.unloaded.map_or(1.0, |unloaded| unloaded / latency);
        from * enough.min(0.5)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Keeps the limit full for `rounds` against `workers` that take `millis` each, and returns the
    /// mean share of the workers in use and the mean limit per worker over the second half.
    fn drive(search: &mut Search, workers: u32, millis: u32, rounds: u32) -> (f64, f64) {
        let (mut busy, mut load) = (0.0, 0.0);
        for round in 0..rounds {
            let (limit, number) = (search.limit(), search.round_number());
            let per_worker = f64::from(limit) / f64::from(workers);
            let latency = Duration::from_millis(millis.into()).mul_f64(per_worker.max(1.0));
            search.note_in_flight(limit);
            while search.round_number() == number {
                search.record(number, Sample::Answered(latency));
            }
            if round >= rounds / 2 {
                busy += per_worker.min(1.0);
                load += per_worker;
            }
        }
        (busy / f64::from(rounds / 2), load / f64::from(rounds / 2))
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_follows_any_change_of_capacity_or_speed(phases in prop::collection::vec((2..200u32, 2..2000u32), 1..4)) {
            let mut search = Search::new(1000);
            for (workers, millis) in phases {
                let (busy, load) = drive(&mut search, workers, millis, 400);
                prop_assert!(busy >= 0.9, "{busy}");
                prop_assert!(load <= 2.2, "{load}");
            }
        }
    }
}
