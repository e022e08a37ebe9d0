//! Stops calls while the server refuses every one, but for trials at growing intervals.

use super::{Answer, LONGEST_PAUSE, REACTION, Reply};

/// The least time that a trial gets to be refused in, before the next call goes.
const SHORTEST_TRIAL: f64 = 0.05;
/// Of `n` calls that cannot outlast a pause, `EXTRA_TRIALS * ln(1 + n / EXTRA_TRIALS)` test it: 22 of
/// 1,000. So a pause that goes on too long costs about a quarter more calls than were due to fail.
const EXTRA_TRIALS: f64 = 4.0;

#[derive(Debug, Default)]
pub(super) struct Pause {
    pub(super) since: f64,
    next_trial: f64,
    /// The end of the delay that the server named.
    named_until: f64,
    /// Only 503s have named it and no trial has been refused, so it may be a passing fault.
    is_unconfirmed: bool,
    /// It is known to be for every call, as GitHub's are, or another process of the fleet has met it.
    pub(super) is_relayed: bool,
    /// Only the answers to later calls than this can end the pause.
    pub(super) last_refused: u64,
    /// How long the next trial has the server to itself. `None` once it has been sent.
    trial_time: Option<f64>,
    /// How many calls could not outlast it.
    outlasted: u32,
}

impl Pause {
    pub(super) fn new(now: f64, last_refused: u64) -> Self {
        Self {
            since: now,
            next_trial: now,
            named_until: now,
            last_refused,
            ..Self::default()
        }
    }

    pub(super) fn on_refused(&mut self, answer: &Answer) {
        self.is_unconfirmed = answer.reply == Reply::Unavailable && answer.sent <= self.since;
        self.last_refused = self.last_refused.max(answer.sequence);
        self.trial_time = Some((2.0 * answer.latency()).clamp(SHORTEST_TRIAL, REACTION));
        // Waiting as long as the pause has lasted doubles the gap between trials.
        let age = answer.answered - self.since;
        match answer.delay {
            Some(delay) => self.obey(answer.answered, delay, age.max(REACTION)),
            None => self.next_trial = self.next_trial.max(answer.answered + age.min(REACTION)),
        }
    }

    /// Obeys a delay that the server named, with a trial after `trial_gap` if that is sooner.
    pub(super) fn obey(&mut self, now: f64, delay: f64, trial_gap: f64) {
        self.named_until = self.named_until.max(now + delay);
        self.next_trial = (self.next_trial).max(now + delay.min(trial_gap).min(LONGEST_PAUSE));
        self.trial_time.get_or_insert(SHORTEST_TRIAL);
    }

    /// An accepted call can take minutes to say so, so a trial that is not soon refused has passed.
    pub(super) fn on_sent(&mut self, now: f64) {
        match self.trial_time.take() {
            Some(time) => self.next_trial = now + time,
            None => self.named_until = now,
        }
    }

    /// Notes a call that cannot outlast the pause, and returns whether to send it as a trial.
    pub(super) fn takes_extra_trial(&mut self) -> bool {
        let trials = |calls| (EXTRA_TRIALS * (f64::from(calls) / EXTRA_TRIALS).ln_1p()).floor();
        let before = trials(self.outlasted);
        self.outlasted = self.outlasted.saturating_add(1);
        trials(self.outlasted) > before
    }

    pub(super) fn wait(&self, now: f64) -> f64 {
        self.next_trial - now
    }

    /// The time left of the delay that the server named, unless a trial is due or under way.
    pub(super) fn named_wait(&self, now: f64) -> f64 {
        if now < self.next_trial && self.trial_time.is_some() && !self.is_unconfirmed {
            self.named_until - now
        } else {
            0.0
        }
    }
}
