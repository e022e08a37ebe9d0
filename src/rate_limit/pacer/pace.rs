//! An even rate of calls that follows what the server accepts.
//!
//! It runs in rounds, as CUBIC does for TCP. Within a round the rate grows, slowly at first and then
//! ever faster, until the quota is spent. The quota was spent when the round began too, so the
//! calls accepted in between are a rate that the server can keep up. The next round starts there.

use super::Answer;

/// A round should last this many calls for each refusal that ends it, and this many seconds.
const ROUND: (f64, f64) = (33.0, 3.0);
/// A measured rate grows by `SLOPE + CURVE * age⁴` in that much of a round.
const SLOPE: f64 = 0.08;
const CURVE: f64 = 0.013;
/// A rate that is only a guess gains this many calls a second with each call.
const SLOW_START: f64 = 2.0;
/// The weight of the earlier rounds in the average, since one short round can mislead.
const CARRY_OVER: f64 = 0.25;
/// Timers tick once a millisecond, and late, so calls closer than this may go together.
const CATCH_UP: f64 = 0.004;
/// Refusals that end this many rounds in a row early do not depend on the rate.
const FUTILE_AFTER: u32 = 4;

#[derive(Debug)]
pub(super) struct Pace {
    per_second: f64,
    next: f64,
    /// The rate at which the round began.
    base: f64,
    /// The rate grows as a guess does while it is below this.
    slow_start_to: f64,
    age: f64,
    /// Calls sent and not refused, and the time allotted to them, up to the latest refusal...
    measured: Span,
    /// ...and since then.
    since: Span,
    /// When the quota was last known to be spent, if no call has been accepted since.
    spent_at: Option<f64>,
    newest_refused: u64,
    /// Refusals in this round, less a little for each call that was accepted.
    strikes: f64,
    short_rounds: u32,
    last_delayed: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Span {
    calls: f64,
    seconds: f64,
}

impl Pace {
    /// Starts with the quota spent by `answer`, after `run` refusals in a row.
    pub(super) fn new(answer: &Answer, run: u32) -> Self {
        // Earlier calls were not timed. Their average may take in long silences, so count at most
        // the last second's worth of it, or else the calls that were under way.
        let earlier = answer.sequence.saturating_add(1).saturating_sub(run.into()) as f64;
        let under_way = answer.sent_since as f64 + f64::from(run);
        let calls = (earlier / answer.sent.max(1.0)).max(under_way).min(earlier);
        let mut pace = Self {
            per_second: 1.0,
            next: answer.answered,
            base: f64::INFINITY,
            slow_start_to: f64::INFINITY,
            age: 0.0,
            measured: Span {
                calls,
                seconds: 1.0,
            },
            since: Span::default(),
            spent_at: Some(answer.sent),
            newest_refused: answer.sequence,
            strikes: 0.0,
            short_rounds: 0,
            last_delayed: answer.answered,
        };
        pace.measure(answer);
        pace
    }

    pub(super) fn is_spent(&self) -> bool {
        self.spent_at.is_some()
    }

    pub(super) fn is_futile(&self) -> bool {
        self.short_rounds >= FUTILE_AFTER
    }

    /// Whether it has held no call back for long enough that it is not needed.
    pub(super) fn is_unneeded(&self, now: f64) -> bool {
        now - self.last_delayed.max(self.next)
            > ROUND.1 + self.measured.seconds.min(super::LONGEST_PAUSE)
    }

    pub(super) fn wait(&self, now: f64, queued: f64) -> f64 {
        // The rate may well grow while a queue drains, and a guess is no ground for a refusal.
        let queue = if self.per_second < self.slow_start_to {
            0.0
        } else {
            queued / (2.0 * self.per_second)
        };
        self.next + queue - now
    }

    pub(super) fn delayed(&mut self, now: f64) {
        self.last_delayed = now;
    }

    pub(super) fn spend(&mut self, now: f64) {
        let gap = 1.0 / self.per_second;
        self.next = self.next.max(now - (CATCH_UP - gap).max(0.0)) + gap;
        self.since.calls += 1.0;
        self.since.seconds += gap;
        // The first calls of a round are trials, which may yet be refused.
        if self.since.calls <= 1.0 {
            return;
        }
        let mut share = (SLOW_START / self.per_second).min(1.0);
        if self.per_second >= self.slow_start_to {
            let calls = (ROUND.0 * self.proof()).max(ROUND.1 * self.per_second);
            self.age += 1.0 / calls;
            share = share.min((SLOPE + CURVE * self.age.powi(4)) / calls);
        }
        self.per_second *= 1.0 + share;
    }

    /// How many refusals close together show that the quota is spent. Where calls are few, each
    /// refusal is dear. Where they are many, so are strays.
    fn proof(&self) -> f64 {
        1.0 + 0.4 * self.per_second.max(1.0).log2()
    }

    /// `holds` says that the delay which the refusal names will be kept by every call.
    pub(super) fn refused(&mut self, answer: &Answer, holds: bool) {
        let answer = &Answer {
            delay: answer.delay.filter(|_| holds),
            ..*answer
        };
        let accepted_between = answer.sequence.saturating_sub(self.newest_refused + 1);
        self.newest_refused = self.newest_refused.max(answer.sequence);
        self.since.calls = (self.since.calls - 1.0).max(0.0);
        if accepted_between > 0 && self.spent_at.take().is_some() {
            self.strikes = 0.0;
        }
        if self.spent_at.is_none() {
            self.strikes = (self.strikes - accepted_between as f64 / ROUND.0).max(0.0) + 1.0;
            if self.strikes < self.proof().floor() {
                return;
            }
            self.end_round(answer);
        }
        self.measure(answer);
    }

    fn end_round(&mut self, answer: &Answer) {
        let in_flight = (answer.sent_since as f64).min(self.since.calls);
        let calls = self.since.calls - in_flight;
        let seconds = (self.since.seconds - in_flight / self.per_second).max(0.0);
        let early =
            calls < ROUND.0 / 3.0 || (self.age < 0.5 && self.per_second >= self.slow_start_to);
        self.short_rounds = if early { self.short_rounds + 1 } else { 0 };
        self.measured = Span {
            calls: self.measured.calls * CARRY_OVER + calls,
            seconds: self.measured.seconds * CARRY_OVER + seconds,
        };
        // A cut to less than half may be a mistake, so the rate hurries back that far.
        self.slow_start_to = if self.base.is_finite() {
            self.base / 2.0
        } else {
            0.0
        };
        (self.spent_at, self.age) = (Some(answer.sent), 0.0);
    }

    /// Sets the rate from the calls accepted until the time for which the quota is now spent.
    fn measure(&mut self, answer: &Answer) {
        let until = answer.sent + answer.delay.unwrap_or(0.0).min(super::LONGEST_PAUSE);
        let spent_at = self.spent_at.get_or_insert(until);
        self.measured.seconds += (until - *spent_at).max(0.0);
        *spent_at = spent_at.max(until);
        let average = (self.measured.calls - 0.5).max(0.5) / self.measured.seconds;
        self.per_second = average.max(self.slow_start_to.min(1.0));
        if self.slow_start_to.is_finite() {
            self.base = self.per_second;
        }
        self.since = Span::default();
        self.next = answer.sent + 1.0 / self.per_second;
        self.last_delayed = answer.answered;
    }
}
