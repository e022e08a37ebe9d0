//! An even rate of calls that follows what the server accepts.
//!
//! It runs in rounds, as CUBIC does for TCP. Within a round the rate grows, slowly at first and then
//! ever faster, until the quota is spent. The quota was spent when the round began too, so the
//! calls accepted in between are a rate that the server can keep up. The next round starts there,
//! after a recovery period in which further refusals belong to the round that has ended.

use super::{Answer, CATCH_UP, LONGEST_PAUSE, LONGEST_WINDOW, ROUNDING};

/// A round should last this many calls for each refusal that ends it, so that 3% are refused.
const ROUND_CALLS: f64 = 33.0;
/// A round with fewer calls accepted than this has ended sooner than a quota would end it.
const SHORT_ROUND: f64 = ROUND_CALLS / 3.0;
/// A round should also span a few one-second windows.
const ROUND_SECONDS: f64 = 3.0;
/// Or several more, where it ends in a delay that the server names, which is a second at least.
const ROUND_SECONDS_WITH_DELAY: f64 = 8.0;
/// A measured rate grows by `SLOPE + CURVE * progress⁴` of itself a round: by 8% in the first, so
/// as to overshoot the quota little, and by a third in the third, so as to follow one that has grown.
const SLOPE: f64 = 0.08;
const CURVE: f64 = 0.013;
/// A rate that is only a guess gains this many calls a second with each call, as in TCP's slow start.
const SLOW_START: f64 = 2.0;
/// CUBIC's β. A round counts as if it had run at no less than this share of its final rate.
const BETA: f64 = 0.7;
/// A round that straddles the edge of a window gets about this much more than the quota gives.
const EDGE_CALLS: f64 = 0.3;
/// Each doubling of the rate takes this many more refusals to end a round. Where calls are few, each
/// refusal is dear. Where they are many, so are stray refusals.
const REFUSALS_PER_DOUBLING: f64 = 0.4;
/// The weight of the earlier rounds in the average, since one short round can mislead.
const CARRY_OVER: f64 = 0.25;
/// A quota's rounds vary, but not down to this share of the best.
const COLLAPSED: f64 = 1.0 / 4.0;
/// A run of bare 503s at a measured rate is taken for an outage for this many seconds.
const BRIEF_OUTAGE: f64 = 1.0;

/// Whether a round lasted as long as it would under a quota.
pub(super) enum Round {
    Full,
    Short,
}

#[derive(Debug, Default)]
pub(super) struct LearnedRate {
    pub(super) per_second: f64,
    next_call: f64,
    /// Until a round has ended, the rate is only a guess.
    is_measured: bool,
    /// How many rounds' worth of calls this one has had. `None` until the first is sent.
    progress: Option<f64>,
    round_seconds: f64,
    /// The calls accepted in the rounds so far, and in this one up to its latest refusal.
    earlier: Throughput,
    round: Throughput,
    /// The latest call to be refused, and until when it showed the quota to be spent.
    last_refused: u64,
    spent_until: f64,
    last_accepted: f64,
    /// During recovery, the first call to be sent at the new rate.
    recovery_end: Option<u64>,
    /// Refusals in this round, less a little for each call that was accepted.
    refusals: f64,
    /// The rate that the latest round began at, and the highest that any did on ample evidence.
    sustained: f64,
    peak: f64,
    /// The highest measured rate that a round began at, on any evidence, since the last fall.
    high: f64,
    /// The calls a second that were accepted before pacing began, or zero.
    baseline: f64,
    /// Until when it last held a call back.
    pub(super) last_needed: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Throughput {
    calls: f64,
    seconds: f64,
}

impl LearnedRate {
    /// Starts with the quota spent by `answer`, after `run` refusals in a row and `refused` in all.
    pub(super) fn new(answer: &Answer, run: u32, refused: u64, baseline: f64) -> Self {
        // Earlier calls were not timed. Their average may take in long silences, so count a
        // second's worth of it, or else the calls that were under way.
        let accepted = answer.sequence.saturating_add(1).saturating_sub(refused) as f64;
        let under_way = answer.sent_since as f64 + f64::from(run);
        let mut rate = Self {
            round_seconds: ROUND_SECONDS,
            earlier: Throughput {
                calls: (accepted / answer.sent.max(1.0))
                    .max(under_way)
                    .min(accepted),
                seconds: 1.0,
            },
            last_refused: answer.sequence,
            spent_until: answer.sent,
            recovery_end: Some(answer.next_sequence()),
            baseline,
            ..Self::default()
        };
        rate.measure(answer);
        rate
    }

    /// Whether this call was sent before any call was paced.
    pub(super) fn started_after(&self, answer: &Answer) -> bool {
        !self.is_measured && self.recovery_end > Some(answer.sequence)
    }

    pub(super) fn is_measured(&self) -> bool {
        self.is_measured
    }

    pub(super) fn is_in_recovery(&self) -> bool {
        self.recovery_end.is_some()
    }

    /// Keeps the calls before `end` from starting a round, since they are not paced.
    pub(super) fn extend_recovery(&mut self, end: u64) {
        self.recovery_end = self.recovery_end.map(|old| old.max(end));
    }

    /// Whether the recent rounds together have had fewer calls accepted than a short one.
    pub(super) fn is_starved(&self) -> bool {
        self.earlier.calls < SHORT_ROUND
    }

    /// Whether calls are refused at a small share of a rate that the server has kept up, or at less
    /// than it accepted with no pacing. A quota does not do that, but recurring outages do.
    pub(super) fn has_collapsed(&self) -> bool {
        self.sustained < self.peak * COLLAPSED
            || (self.is_measured && self.per_second < self.baseline)
    }

    /// Whether the rate has fallen to a small share of its highest since this last returned true.
    pub(super) fn take_fall(&mut self) -> bool {
        let has_fallen = self.sustained < self.high * COLLAPSED;
        if has_fallen {
            self.high = self.sustained;
        }
        has_fallen
    }

    /// Whether it has held no call back for longer than its rounds take.
    pub(super) fn is_unneeded(&self, now: f64) -> bool {
        now - self.last_needed > (self.round_seconds + self.earlier.seconds).min(LONGEST_PAUSE)
    }

    pub(super) fn wait(&self, now: f64) -> f64 {
        self.next_call - now
    }

    pub(super) fn on_sent(&mut self, now: f64) {
        let gap = 1.0 / self.per_second;
        self.next_call = self.next_call.max(now - (CATCH_UP - gap).max(0.0)) + gap;
        // The first call after a refusal waited for the quota, and may yet be refused too.
        let Some(progress) = &mut self.progress else {
            self.progress = Some(0.0);
            return;
        };
        let calls = ROUND_CALLS * refusals_to_end_round(self.per_second);
        let calls = calls.max(self.round_seconds * self.per_second);
        *progress += 1.0 / calls;
        let mut growth = (SLOW_START / self.per_second).min(1.0 - BETA);
        // A rate that rests on a few calls is disproved by more, over longer than a window lasts.
        let (progress, sent) = (*progress, *progress * calls);
        let is_disproved = self.is_starved() && sent > SHORT_ROUND && sent * gap > LONGEST_WINDOW;
        if self.is_measured && !is_disproved {
            growth = growth.min((SLOPE + CURVE * progress.powi(4)) / calls);
        }
        self.per_second *= 1.0 + growth;
    }

    /// Returns the round that this ends, if any. The answer has a delay only if every call is going
    /// to keep it.
    pub(super) fn on_refused(&mut self, answer: &Answer) -> Option<Round> {
        // Calls in between count as accepted until they are refused too.
        let since_last = answer.sequence.checked_sub(self.last_refused);
        let accepted = since_last.map_or(-1.0, |calls| calls as f64 - 1.0);
        (self.recovery_end).take_if(|end| answer.sequence > *end && accepted > 0.0);
        // Counting the time of short outages would lower the rate with each, though the limit is the same.
        let is_brief = answer.sent - self.last_accepted < BRIEF_OUTAGE;
        let is_outage = self.is_measured && answer.is_bare_503() && accepted <= 0.0 && is_brief;
        let throughput = match self.is_in_recovery() {
            true => &mut self.earlier,
            false => &mut self.round,
        };
        throughput.calls = (throughput.calls + accepted).max(0.0);
        if !is_outage {
            throughput.seconds += (answer.sent - self.spent_until).max(0.0);
        }
        self.last_refused = self.last_refused.max(answer.sequence);
        self.spent_until = self.spent_until.max(answer.sent);

        let mut ended = None;
        if !self.is_in_recovery() {
            self.refusals = (self.refusals - accepted / ROUND_CALLS).max(0.0) + 1.0;
            if self.refusals < refusals_to_end_round(self.per_second).floor() {
                return None;
            }
            ended = Some(self.end_round(answer));
        }
        self.measure(answer);
        ended
    }

    /// Takes back the rest of a named delay, if a call is accepted well before its end.
    pub(super) fn on_accepted(&mut self, answer: &Answer) {
        self.last_accepted = answer.answered;
        let early = self.spent_until - answer.sent;
        if early > ROUNDING && answer.sequence > self.last_refused {
            self.earlier.seconds = (self.earlier.seconds - early).max(1.0);
            self.spent_until = answer.sent;
            self.measure(answer);
        }
    }

    fn end_round(&mut self, answer: &Answer) -> Round {
        let Throughput { calls, seconds } = std::mem::take(&mut self.round);
        self.sustained = self.earlier.calls / self.earlier.seconds;
        if self.is_measured {
            self.high = self.high.max(self.sustained);
            if !self.is_starved() && self.earlier.seconds > ROUND_SECONDS {
                self.peak = self.peak.max(self.sustained);
            }
        }
        let seconds = seconds.min(calls / (BETA * self.per_second));
        self.earlier.calls = self.earlier.calls * CARRY_OVER + calls;
        self.earlier.seconds = self.earlier.seconds * CARRY_OVER + seconds;
        self.recovery_end = Some(answer.next_sequence());
        (self.is_measured, self.refusals) = (true, 0.0);
        match calls < SHORT_ROUND {
            true => Round::Short,
            false => Round::Full,
        }
    }

    /// Sets the rate from the calls accepted until the time for which the quota is now spent.
    fn measure(&mut self, answer: &Answer) {
        if let Some(delay) = answer.delay {
            let until = answer.sent + (delay - ROUNDING / 2.0).clamp(0.0, LONGEST_PAUSE);
            self.earlier.seconds += (until - self.spent_until).max(0.0);
            self.spent_until = self.spent_until.max(until);
            self.round_seconds = ROUND_SECONDS_WITH_DELAY;
        }
        let average = (self.earlier.calls - EDGE_CALLS).max(0.5) / self.earlier.seconds;
        let longest_gap = if self.is_measured { LONGEST_PAUSE } else { 1.0 };
        self.per_second = average.max(1.0 / longest_gap);
        self.next_call = answer.answered.max(answer.sent + 1.0 / self.per_second);
        (self.progress, self.last_needed) = (None, answer.answered);
    }
}

fn refusals_to_end_round(per_second: f64) -> f64 {
    1.0 + REFUSALS_PER_DOUBLING * per_second.max(1.0).log2()
}
