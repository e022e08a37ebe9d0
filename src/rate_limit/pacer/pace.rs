//! An even rate of calls that follows what the server accepts.
//!
//! It runs in rounds. Within a round each accepted call raises the rate, slowly at first and then
//! ever faster, until the quota is spent. The next round starts when a call is accepted again, at
//! the average rate that the server accepted, which is a rate it can keep up.

use super::{LONGEST_PAUSE, Trip};

/// A rate that is only a guess grows as fast as is allowed: by this many calls a second for each
/// accepted call, and by no more than this share.
const FASTEST_GAIN: f64 = 0.8;
const FASTEST_SHARE: f64 = 0.25;
/// A measured rate grows by `SLOPE + CURVE * age⁴` per unit of age.
const SLOPE: f64 = 0.08;
const CURVE: f64 = 0.013;
/// A unit of age takes this many accepted calls for each refusal that it takes to end a round...
const CALLS_PER_REFUSAL: f64 = 33.0;
/// ...and this many seconds, or more where each round ends in a pause that the server names.
const AGE_UNIT: f64 = 3.0;
const AGE_UNIT_WITH_PAUSES: f64 = 8.0;
/// Named delays are rounded up to whole seconds. That much of one is no sign of a lower quota.
const ROUNDING: f64 = 0.5;
/// The weight of a round in the average for the next, since one short round can mislead.
const CARRY_OVER: f64 = 0.25;
const CARRY_OVER_OF_GUESS: f64 = 0.1;
/// A guess that fails within this many seconds met a window that was already full, so it measures
/// nothing. Another guess takes its place, a few times.
const SHORTEST_MEASURE: f64 = 1.0;
const GUESSES: u32 = 3;
/// A cut to less than this share may be a mistake, so the rate hurries back that far.
const DEEP_CUT: f64 = 0.5;
/// A round that grew fast counts as if it had run at this share of its final rate throughout.
const RAMP_SHARE: f64 = 0.6;
/// A round that straddles the edge of a window gets part of a call more than the quota gives.
const EDGE_CALLS: f64 = 0.36;
/// Timers tick once a millisecond, and late, so calls closer than this may go together.
const CATCH_UP: f64 = 0.004;

/// How many more refusals than usual show that a quota is spent, at `rate` calls a second. Where
/// calls are few, each refusal is dear. Where they are many, so are chance runs of refusals.
pub(super) fn proof(rate: f64) -> f64 {
    1.0 + 0.4 * rate.max(1.0).log2()
}

#[derive(Debug)]
pub(super) struct Pace {
    per_second: f64,
    next: f64,
    last_sent: f64,
    /// How many rounds have ended.
    rounds: u32,
    measured: bool,
    /// The least that the next guess may be.
    least_guess: f64,
    /// The rate grows as fast as is allowed while it is below this.
    hurry_to: f64,
    /// The first call sent since a round last ended or began. Earlier ones are old news.
    first_relevant: u64,
    /// Calls sent and not refused, and the time allotted to them, which leaves idle time out.
    accepted: f64,
    elapsed: f64,
    age: f64,
    /// Since when the quota has been spent, between two rounds.
    spent_since: Option<f64>,
    server_paused: bool,
}

impl Pace {
    /// Starts with the quota spent by `trip`, after about `accepted` calls in the last second.
    pub(super) fn new(accepted: f64, delay: Option<f64>, trip: Trip) -> Self {
        // A server that asks for a few milliseconds has room for a call about that often.
        let invited = delay.map_or(0.0, |delay| 1.0 / (delay + trip.latency()));
        let per_second = accepted.max(invited).max(1.0);
        Self {
            per_second,
            next: trip.answered + 1.0 / per_second,
            last_sent: trip.sent,
            rounds: 1,
            measured: false,
            // A crowd can afford a bold guess, and a server that takes no bursts needs one.
            least_guess: (trip.sent_since as f64).sqrt().max(invited).max(1.0),
            hurry_to: f64::INFINITY,
            first_relevant: trip.next_sequence(),
            accepted,
            elapsed: 0.0,
            age: 0.0,
            spent_since: Some(trip.sent),
            server_paused: false,
        }
    }

    pub(super) fn per_second(&self) -> f64 {
        self.per_second
    }

    /// Whether the rate has been measured, and is no longer a guess.
    pub(super) fn is_measured(&self) -> bool {
        self.measured
    }

    pub(super) fn is_relevant(&self, trip: Trip) -> bool {
        trip.sequence >= self.first_relevant
    }

    pub(super) fn wait(&self, now: f64, queued: f64) -> f64 {
        // The rate may well grow while a queue drains, and a guess is no ground for a refusal.
        let queue = if self.is_measured() {
            queued / (2.0 * self.per_second)
        } else {
            0.0
        };
        self.next + queue - now
    }

    pub(super) fn spend(&mut self, now: f64) {
        let gap = 1.0 / self.per_second;
        self.next = self.next.max(now - (CATCH_UP - gap).max(0.0)) + gap;
        self.last_sent = now;
        self.accepted += 1.0;
        if self.spent_since.is_none() {
            self.elapsed += gap;
        }
    }

    pub(super) fn refused(&mut self, trip: Trip) {
        if self.rounds > 1 || self.is_relevant(trip) {
            self.accepted -= 1.0;
        }
    }

    pub(super) fn end_round(&mut self, trip: Trip, server_paused: bool) {
        if self.spent_since.is_none() {
            self.spent_since = Some(self.next);
            self.server_paused = server_paused;
            self.first_relevant = trip.next_sequence();
            self.measured |= self.elapsed >= SHORTEST_MEASURE || self.rounds >= GUESSES;
            self.rounds = self.rounds.saturating_add(1);
        }
    }

    /// Returns whether a new round began.
    pub(super) fn accepted(&mut self, trip: Trip) -> bool {
        match self.spent_since {
            Some(since) if self.is_relevant(trip) => {
                self.begin_round(since, trip);
                return true;
            }
            // The first guess was made before all the answers were in.
            Some(_) if self.rounds == 1 => {
                self.accepted += 1.0;
                self.per_second += 1.0;
            }
            None if self.is_relevant(trip) => self.grow(),
            _ => {}
        }
        false
    }

    fn begin_round(&mut self, spent_since: f64, trip: Trip) {
        // The latest call belongs to the new round.
        let accepted = (self.accepted - 1.0).max(0.0);
        let rounding = if self.server_paused { ROUNDING } else { 0.0 };
        let running = self
            .elapsed
            .min(accepted.max(1.0) / (RAMP_SHARE * self.per_second));
        let elapsed = running + (self.last_sent - spent_since - rounding).max(0.0);
        let average = (accepted - EDGE_CALLS).max(0.5) / elapsed;

        let (floor, carry_over) = if self.measured {
            self.hurry_to = self.per_second * DEEP_CUT;
            (1.0 / LONGEST_PAUSE, CARRY_OVER)
        } else {
            (
                std::mem::replace(&mut self.least_guess, 1.0),
                CARRY_OVER_OF_GUESS,
            )
        };
        self.per_second = self.per_second.min(average).max(floor);
        let gap = 1.0 / self.per_second;
        self.accepted = accepted * carry_over + 1.0;
        self.elapsed = elapsed * carry_over + gap;
        self.next = self.last_sent + gap;
        self.first_relevant = trip.next_sequence();
        self.age = 0.0;
        self.spent_since = None;
    }

    fn grow(&mut self) {
        let mut share = (FASTEST_GAIN / self.per_second).min(FASTEST_SHARE);
        if self.per_second > self.hurry_to {
            let seconds = if self.server_paused {
                AGE_UNIT_WITH_PAUSES
            } else {
                AGE_UNIT
            };
            let calls = (CALLS_PER_REFUSAL * proof(self.per_second)).max(seconds * self.per_second);
            self.age += 1.0 / calls;
            share = share.min((SLOPE + CURVE * self.age.powi(4)) / calls);
        }
        self.per_second *= 1.0 + share;
    }
}
