//! Sets a [`Pace`] when refusals mean "too fast", and not when they are strays.

use super::Trip;
use super::pace::{Pace, proof};
use super::streak::Streak;

/// How much of a refusal an accepted call makes up for. It takes more than one refusal in five to
/// start pacing, but few to correct a rate that is known to be near the quota.
const FORGIVEN: f64 = 0.25;
const FORGIVEN_NEAR_QUOTA: f64 = 0.03;
/// About how many answers the share of refusals is taken over.
const SAMPLE: f64 = 16.0;
/// A share of refusals that strays do not reach.
const HEAVY: f64 = 0.25;
/// If light refusals go on down to this share of the rate, they have nothing to do with rate.
const FUTILE: f64 = 0.55;
/// How long a rate that holds nobody back is kept. It outlasts the longest pause.
const MEMORY: f64 = 150.0;

#[derive(Debug, Default)]
pub(super) struct Feedback {
    rate: Option<Pace>,
    streak: Option<Streak>,
    /// The last time that a call was refused, or held back by the rate.
    last_needed: Option<f64>,
    /// Refusals not yet made up for.
    suspicion: f64,
    after_last_refused: u64,
    refused_share: f64,
    /// The best rate that a round began with since refusals were last heavy.
    best_rate: f64,
    /// Whether a retry has been accepted. Until then, a call that is refused over and over may be
    /// held to a limit of its own.
    retries_work: bool,
    /// Calls accepted in about the second before `counted_at`.
    recent: f64,
    counted_at: f64,
}

impl Feedback {
    pub(super) fn wait(&self, now: f64, queued: f64) -> f64 {
        let paced = self
            .rate
            .as_ref()
            .map_or(0.0, |rate| rate.wait(now, queued));
        self.streak
            .as_ref()
            .map_or(paced, |streak| streak.wait(now).max(paced))
    }

    pub(super) fn held(&mut self, now: f64) {
        if self.wait(now, 0.0) > 0.0 {
            self.last_needed = Some(now);
        }
    }

    pub(super) fn spend(&mut self, now: f64) {
        if let Some(streak) = &mut self.streak {
            streak.spend(now);
        }
        if let Some(rate) = &mut self.rate {
            rate.spend(now);
        }
    }

    pub(super) fn accepted(&mut self, trip: Trip) {
        self.refused_share -= self.refused_share / SAMPLE;
        self.retries_work |= trip.retries > 0;
        self.recent = self.recent * (self.counted_at - trip.answered).exp().min(1.0) + 1.0;
        self.counted_at = trip.answered;
        // Unless a quota has been shown, even a slow answer to an earlier call ends a hold.
        self.streak
            .take_if(|streak| self.rate.is_none() || streak.is_ended_by(trip));

        let Some(rate) = &mut self.rate else { return };
        if rate.accepted(trip) {
            self.suspicion = 0.0;
            if rate.is_measured() {
                self.best_rate = self.best_rate.max(rate.per_second());
            }
            if rate.per_second() < FUTILE * self.best_rate {
                (self.rate, self.best_rate) = (None, 0.0);
            }
        }
    }

    /// A `delay` that the server named holds calls back by itself.
    pub(super) fn refused(&mut self, trip: Trip, delay: Option<f64>) {
        let paused = delay.is_some();
        let has_record = trip.sequence as f64 >= SAMPLE;
        if self.last_needed.replace(trip.answered).is_none() {
            // Earlier calls may have gone uncounted. Guess from their average rate or, as that may
            // take in long silences, from how many are under way.
            let average = if has_record {
                trip.sequence as f64 / trip.sent.max(1.0)
            } else {
                0.0
            };
            let under_way = trip.sequence.min(trip.sent_since.max(1)) as f64;
            self.recent = self.recent.max(average).max(under_way);
            self.counted_at = trip.answered;
        }
        self.forgive_calls_before(trip);
        self.streak.take_if(|streak| streak.has_lapsed(trip));
        if !paused {
            self.streak
                .get_or_insert_with(|| Streak::new(trip))
                .refused(trip);
        }
        if let Some(rate) = &mut self.rate {
            rate.refused(trip);
        }
        let own_limit = trip.retries > 0 && has_record && !self.retries_work && !paused;
        if own_limit
            || self
                .rate
                .as_ref()
                .is_some_and(|rate| !rate.is_relevant(trip))
        {
            return;
        }

        self.suspicion += 1.0;
        self.refused_share += (1.0 - self.refused_share) / SAMPLE;
        if self.refused_share > HEAVY {
            self.best_rate = 0.0;
        }
        if let Some(rate) = &mut self.rate {
            if paused || self.suspicion >= proof(rate.per_second()).floor() {
                rate.end_round(trip, paused);
            }
        } else if self.suspicion >= self.proof_to_start(trip) {
            self.rate = Some(Pace::new(self.recent, delay, trip));
        }
    }

    /// Counts the calls since the last refusal as accepted, though their answers may take minutes.
    fn forgive_calls_before(&mut self, refused: Trip) {
        let near_quota = self.rate.as_ref().is_some_and(Pace::is_measured);
        let each = if near_quota {
            FORGIVEN_NEAR_QUOTA
        } else {
            FORGIVEN
        };
        let calls = refused.sequence.saturating_sub(self.after_last_refused);
        self.suspicion = (self.suspicion - each * calls as f64).max(0.0);
        self.after_last_refused = self.after_last_refused.max(refused.sequence + 1);
    }

    /// Starting takes twice the proof, never a lone refusal, and more once there is a good record.
    fn proof_to_start(&self, trip: Trip) -> f64 {
        let record = self.recent.max((trip.sequence as f64).min(SAMPLE));
        (2.0 * proof(record) - 1.0).max(1.5)
    }

    pub(super) fn forget_if_stale(&mut self, now: f64) {
        if self.last_needed.is_some() && self.is_stale(now) {
            *self = Self::default();
        }
    }

    pub(super) fn is_stale(&self, now: f64) -> bool {
        self.last_needed.is_none_or(|at| now - at > MEMORY)
    }
}
