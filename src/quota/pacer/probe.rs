//! Finds out whether pacing helps, and suspends it if it does not.
//!
//! A server that refuses a share of the calls at any rate looks like a quota that keeps shrinking.
//! Only sending more tells the two apart: a spent quota refuses a whole burst, and such a server
//! accepts its usual share.

use super::{Answer, LONGEST_PAUSE, ROUNDING};

/// The calls in a burst. A server that refuses nine in ten accepts two of them five times in six.
pub(super) const BURST: u64 = 32;
/// The evidence at which the first burst goes, in refusals that pacing should have prevented. A
/// burst costs a real quota twice as many again, so the threshold doubles with each.
pub(super) const THRESHOLD: f64 = 16.0;
/// A quota may refill this many times faster than the learned rate, which is only our share of it
/// where other clients, or other members of a pool, draw on it too.
const RATE_MARGIN: f64 = 4.0;

#[derive(Debug, Default)]
pub(super) struct Probe {
    /// How much the server has done that a quota would not.
    evidence: f64,
    burst: Option<Burst>,
    bursts: i32,
    /// How often pacing has been suspended, and until when it now is.
    suspensions: i32,
    suspended_until: f64,
    /// The latest unbroken stretch of time for which calls were paused because the server named it.
    named: Option<(f64, f64)>,
    /// A call has been accepted well within such a stretch, so the server's delays are not for all.
    doubts_delays: bool,
}

#[derive(Debug, Default)]
struct Burst {
    /// The refusal that it follows.
    after: Answer,
    /// The calls a second that the quota is thought to allow, and so what it has regained since.
    rate: f64,
    regained: f64,
    unsent: u64,
    /// When the latest of its calls was let go.
    last_taken: f64,
    /// A bit for each of its calls, in the order sent.
    accepted: u64,
    refused: u64,
}

impl Probe {
    pub(super) fn has_suspended_pacing(&self, now: f64) -> bool {
        now < self.suspended_until
    }

    /// Whether an earlier burst has already failed to settle it.
    pub(super) fn is_repeating_burst(&self) -> bool {
        self.bursts > 1
    }

    pub(super) fn forget_bursts(&mut self) {
        (self.evidence, self.burst, self.bursts) = (0.0, None, 0);
    }

    pub(super) fn doubts_delays(&self) -> bool {
        self.doubts_delays
    }

    pub(super) fn add_evidence(&mut self, refusals: f64) {
        self.evidence += refusals;
    }

    /// Makes a burst follow a refusal, however many have gone before.
    pub(super) fn call_for_burst(&mut self) {
        self.evidence = f64::INFINITY;
    }

    pub(super) fn clear_evidence(&mut self) {
        self.evidence = 0.0;
    }

    /// Notes a refusal that pauses every call.
    pub(super) fn on_pause(&mut self, refusal: &Answer) {
        if let Some(delay) = refusal.delay {
            let unbroken = self.named.filter(|(_, to)| refusal.sent + ROUNDING < *to);
            let from = unbroken.map_or(refusal.answered, |(from, _)| from);
            self.named = Some((from, refusal.answered + delay));
        }
    }

    /// A call that is accepted before the time named is enough for a burst. A slow answer can show
    /// this long after the pause is over.
    pub(super) fn on_accepted(&mut self, answer: &Answer) {
        let is_within = |&mut (from, to): &mut _| from < answer.sent && answer.sent + ROUNDING < to;
        if self.named.take_if(is_within).is_some() {
            self.add_evidence(THRESHOLD);
            self.doubts_delays = true;
        }
    }

    /// Notes a refusal of a call that was paced at `rate`, and the evidence that it is worth. If a
    /// burst is to follow, returns the first call after it.
    pub(super) fn on_refused(&mut self, answer: &Answer, evidence: f64, rate: f64) -> Option<u64> {
        let end_of_burst = |after: &Answer| after.next_sequence() + BURST;
        if (self.burst.as_ref()).is_some_and(|burst| answer.sequence < end_of_burst(&burst.after)) {
            return None;
        }
        self.add_evidence(evidence);
        if self.evidence < THRESHOLD * 2f64.powi(self.bursts) {
            return None;
        }
        (self.evidence, self.bursts) = (0.0, self.bursts + 1);
        self.burst = Some(Burst {
            after: *answer,
            rate,
            unsent: BURST,
            ..Burst::default()
        });
        Some(end_of_burst(answer))
    }

    /// Notes any answer, and returns whether it shows that there is no quota.
    pub(super) fn is_settled_by(&mut self, answer: &Answer) -> bool {
        let Some(burst) = &mut self.burst else {
            return false;
        };
        let nth = answer.sequence.wrapping_sub(burst.after.next_sequence());
        if nth >= BURST {
            return false;
        }
        burst.accepted |= u64::from(answer.is_accepted()) << nth;
        burst.refused |= u64::from(!answer.is_accepted()) << nth;
        burst.regained = (burst.regained).max(burst.rate * (answer.sent - burst.after.sent));
        // A window that opens accepts its calls in a row, and a bucket no more than it has regained.
        let runs_accepted = (burst.accepted & (burst.refused << 1 | 1)).count_ones();
        let is_no_quota = runs_accepted > 1
            && f64::from(burst.accepted.count_ones()) > RATE_MARGIN * burst.regained + 1.0;
        if is_no_quota {
            *self = Self {
                doubts_delays: self.doubts_delays,
                suspensions: self.suspensions + 1,
                suspended_until: answer.answered + LONGEST_PAUSE * 2f64.powi(self.suspensions),
                ..Self::default()
            };
        }
        is_no_quota
    }

    /// Takes a place in the burst, if one is left.
    pub(super) fn take(&mut self, now: f64) -> bool {
        let burst = self.burst.as_mut().filter(|burst| burst.unsent > 0);
        burst
            .map(|burst| (burst.unsent, burst.last_taken) = (burst.unsent - 1, now))
            .is_some()
    }

    /// Whether a call that was let go at this time is one of the burst.
    pub(super) fn has_let_go(&self, at: f64) -> bool {
        (self.burst.as_ref())
            .is_some_and(|burst| (burst.after.answered..=burst.last_taken).contains(&at))
    }
}
