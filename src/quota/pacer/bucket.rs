//! A local copy of one advertised quota.
//!
//! Each answer says how much was left. Less the calls sent since, that much may go at once, so
//! plenty of quota slows nobody. When it is spent, calls wait for it to come back.

use super::reset_unit::ResetUnit;
use super::usage::Usage;
use super::{Answer, LONGEST_PAUSE, LONGEST_WINDOW, Quota, ROUNDING};

/// Calls sent this close together can reach the server in either order.
const OVERTAKING: f64 = 0.25;
/// A quota that has never refused a call holds calls back this long in all before one tests it.
const UNTESTED_FOR: f64 = 30.0;
/// The weight of each call in the average cost of a call.
const COST_WEIGHT: f64 = 0.1;

/// How an accepted call shows that a bucket holds calls back for nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::quota) enum Contradiction {
    /// The calls do not all draw on one quota.
    NotShared,
    /// The quota has never refused a call, and accepted this one though it was spent.
    NotEnforced,
}

#[derive(Debug, Default)]
pub(super) struct Bucket {
    id: u64,
    reset_unit: ResetUnit,
    /// The first call that left after this quota was known.
    first_admitted: u64,
    /// The latest call to be answered, and what it was told is left.
    newest: Answer,
    remaining: f64,
    limit: f64,
    /// The longest reset seen, which is the best guess at the window.
    window: f64,
    /// What may be spent, as of `refill_from`.
    level: f64,
    /// What calls have taken from `level` since it was counted, on their way to any other queue.
    promised: f64,
    refill_from: f64,
    refill_rate: f64,
    /// When the server said that it would reset. `refill_from` is sooner if that is far off.
    reset_at: f64,
    /// Whether a reset is still to come. It brings room for one call at least.
    awaits_reset: bool,
    /// Cleared when a server that claims to refill steadily turns out not to.
    trusts_refill: bool,
    last_refused: Option<u64>,
    /// Until it is known to be enforced: how long it has held calls back, and up to what time.
    untested: Option<(f64, f64)>,
    /// When a call went to test it, until that is answered.
    trial: Option<f64>,
    /// What a call costs, once that is known.
    cost: Option<f64>,
    pub(super) usage: Option<Usage>,
    /// The latest call to be told that no other had drawn on the quota.
    first_user: Option<Usage>,
    /// Accepted calls, less what the quota has regained, and when the latest of them was sent.
    drawn: f64,
    drawn_at: f64,
}

impl Bucket {
    pub(super) fn new(quota: &Quota, answer: Answer) -> Self {
        Self {
            id: quota.id,
            first_admitted: answer.next_sequence(),
            newest: answer,
            limit: 1.0,
            trusts_refill: true,
            untested: (!quota.refills_steadily).then_some((0.0, 0.0)),
            ..Self::default()
        }
    }

    pub(super) fn follows(&self, quota: &Quota) -> bool {
        self.id == quota.id
    }

    /// Whether a refusal is just what this quota led us to expect, so that it needs no pace.
    pub(super) fn explains(&self, quota: &Quota, answer: &Answer) -> bool {
        let spent = (quota.remaining as f64) < self.cost();
        spent && (answer.sequence < self.first_admitted || self.refills_as_stated(quota, answer))
    }

    /// Whether a refusal names no longer a wait than a steady refill would take to pay for a call.
    fn refills_as_stated(&self, quota: &Quota, answer: &Answer) -> bool {
        let refill_time = self.cost() * quota.reset.as_secs_f64() / self.limit;
        quota.refills_steadily
            && (answer.delay).is_some_and(|delay| delay <= 2.0 * refill_time + ROUNDING)
    }

    pub(super) fn is_enforced(&self) -> bool {
        self.untested.is_none()
    }

    pub(super) fn trust(&mut self) {
        (self.untested, self.trial) = (None, None);
    }

    /// Makes room for one call if the quota is spent and it is time to test that.
    pub(super) fn consider_trial(&mut self, now: f64) {
        let wait = self.wait(now, 0.0);
        let is_spent = self.trial.is_none() && wait > 0.0;
        if let Some((total, until)) = self.untested.as_mut().filter(|_| is_spent) {
            let end = self.reset_at.max(now + wait).max(*until);
            (*total, *until) = (*total + end - until.max(now), end);
            if *total > UNTESTED_FOR {
                (self.trial, self.level) = (Some(now), self.cost());
            }
        }
    }

    /// Looks for a call accepted beyond the quota, or news of more than can have come back.
    pub(super) fn contradiction(
        &mut self,
        quota: &Quota,
        answer: &Answer,
    ) -> Option<Contradiction> {
        let is_trial = self.trial.take_if(|sent| answer.sent >= *sent).is_some();
        if !answer.is_accepted() {
            return None;
        }
        let reset = self.reset_of(quota, answer);
        let usage = Usage::new(quota, answer, reset, self.window, None);
        let is_overdrawn = usage.is_some() && self.is_overdrawn(quota, answer, reset);
        if (is_trial || is_overdrawn) && quota.remaining == 0 && self.untested.is_some() {
            return Some(Contradiction::NotEnforced);
        }
        let elapsed = answer.sent - self.newest.sent;
        // The count may be that of a call sent a moment before the newest, and have refilled since.
        let regained = self.limit * (elapsed + OVERTAKING) / self.window;
        let most = self.remaining + self.newest.sent_since as f64 + regained;
        let has_risen =
            (is_trial || !quota.weighted) && elapsed >= 0.0 && quota.remaining as f64 > most;
        // A reset counts from some time between a request and its answer.
        let same_window = answer.answered + self.newest.latency() + ROUNDING < self.reset_at;
        let has_more = has_risen && same_window && self.awaits_reset;
        // Where each id has a quota of its own, many calls are each the first in the same window.
        let is_counted_apart = usage.filter(Usage::is_first).is_some_and(|usage| {
            let earlier = self.first_user.replace(usage);
            earlier.is_some_and(|earlier| usage.is_counted_apart_from(&earlier))
        });
        (has_more || is_overdrawn || is_counted_apart).then_some(Contradiction::NotShared)
    }

    /// Counts an accepted call, and says whether there have been more than one quota allows.
    fn is_overdrawn(&mut self, quota: &Quota, answer: &Answer, reset: f64) -> bool {
        let window = self.window.max(reset);
        let regained = (answer.sent - self.drawn_at).max(0.0) * self.limit / window;
        self.drawn = (self.drawn - regained).max(0.0) + 1.0;
        self.drawn_at = self.drawn_at.max(answer.sent);
        // Two quotas' worth can go close together, on either side of a reset.
        let is_overdrawn = self.drawn > 2.0 * self.limit + 1.0;
        // The window is only a guess, so an enforced quota that these calls use up is believed.
        let is_used_up = self.untested.is_none() && quota.remaining == 0 && self.limit > 1.0;
        if is_overdrawn || is_used_up {
            self.drawn = 0.0;
        }
        is_overdrawn && !is_used_up
    }

    fn reset_of(&mut self, quota: &Quota, answer: &Answer) -> f64 {
        let number = quota.reset.as_secs_f64();
        match quota.unit_unsure {
            true => self.reset_unit.seconds(number, answer.answered),
            false => number,
        }
    }

    pub(super) fn spent_until(&self, now: f64) -> Option<f64> {
        (self.remaining < self.cost() && now < self.reset_at).then_some(self.reset_at)
    }

    pub(super) fn update(&mut self, quota: &Quota, answer: &Answer, refused: bool) {
        let (answer, delay) = (*answer, answer.delay);
        let (now, remaining) = (answer.answered, quota.remaining as f64);
        if refused && quota.remaining == 0 && !quota.weighted && !self.explains(quota, &answer) {
            // One refusal can be chance. A second before a whole quota has passed is not.
            let last = self.last_refused.replace(answer.sequence);
            self.trusts_refill &=
                last.is_none_or(|n| answer.sequence.abs_diff(n) as f64 > self.limit);
        }
        if answer.sequence < self.newest.sequence {
            // An earlier call that was told of less must have reached the server later.
            if remaining < self.remaining && self.newest.sent - answer.sent < OVERTAKING {
                self.level -= self.remaining - remaining;
                self.remaining = remaining;
            }
            return;
        }
        if quota.weighted {
            self.learn_cost(remaining, answer);
        }

        let reset = match delay {
            // A delay that the server names outranks its quota headers.
            Some(delay) if quota.remaining == 0 && !quota.refills_steadily => delay,
            _ => self.reset_of(quota, &answer),
        };
        let latency = answer.latency();
        let in_flight = answer.sent_since as f64 * self.cost();
        let most_seen = self.limit.max(remaining + 1.0);
        self.limit = (quota.limit).map_or(most_seen, |limit| limit.max(quota.remaining) as f64);
        self.window = self.window.max(reset);
        self.usage = Usage::new(quota, &answer, reset, self.window, self.usage.as_ref());

        let used = self.limit - remaining;
        let steady_rate = used / reset;
        let steady = quota.refills_steadily && self.trusts_refill && steady_rate.is_normal();
        if steady && self.cost() / steady_rate <= LONGEST_PAUSE {
            // A slow answer is old news: the quota refilled while the later calls were sent.
            self.level = remaining - (in_flight - steady_rate * latency).max(0.0);
            self.refill_rate = steady_rate;
            (self.refill_from, self.reset_at) = (now, now + reset);
            self.awaits_reset = false;
        } else if latency > reset && self.refill_rate > 0.0 {
            // The window that a slow answer speaks of may be over, so carry on as we were.
            self.reset_at = self.reset_at.max(now);
        } else {
            self.level = remaining - in_flight;
            // Resets are rounded up, so within one window the earliest is the most exact.
            let same_window =
                self.awaits_reset && now < self.reset_at && remaining <= self.remaining;
            if !same_window || now + reset < self.reset_at {
                self.reset_at = now + reset;
            }
            self.refill_from = self.reset_at.min(now + LONGEST_PAUSE);
            // A reset may not bring back everything. Go at the average rate until an answer tells.
            self.refill_rate = self.limit / self.window.max(1.0);
            self.awaits_reset = true;
        }
        (self.newest, self.remaining, self.promised) = (answer, remaining, 0.0);
    }

    /// Compares what is left with what would be, had no call been made since the last answer.
    fn learn_cost(&mut self, remaining: f64, answer: Answer) {
        let calls = (answer.sequence - self.newest.sequence) as f64;
        let elapsed = (answer.sent - self.newest.sent).max(0.0);
        let refill = f64::from(!self.awaits_reset) * self.refill_rate * elapsed;
        let spent = (self.remaining + refill).min(self.limit) - remaining;
        if calls > 0.0 && spent >= 0.0 {
            let (cost, weight) = (spent / calls, (calls * COST_WEIGHT).min(1.0));
            self.cost = Some(self.cost.map_or(cost, |old| old + (cost - old) * weight));
        }
    }

    fn cost(&self) -> f64 {
        self.cost.unwrap_or(1.0).min(self.limit).max(1.0)
    }

    fn level_at(&self, now: f64) -> f64 {
        if now < self.refill_from {
            return self.level;
        }
        let refilled = self.level_at_refill() + (now - self.refill_from) * self.refill_rate;
        refilled.min(self.limit)
    }

    fn level_at_refill(&self) -> f64 {
        if self.awaits_reset {
            self.level.max(self.cost())
        } else {
            self.level
        }
    }

    pub(super) fn wait(&self, now: f64, queued: f64) -> f64 {
        let wait = self.wait_if_enforced(now, queued);
        match self.untested {
            // Nobody is turned away for the part of a queue that a trial may yet release.
            Some((held, _)) => (wait.min(UNTESTED_FOR - held)).max(self.wait_if_enforced(now, 0.0)),
            None => wait,
        }
    }

    fn wait_if_enforced(&self, now: f64, queued: f64) -> f64 {
        let needed = (queued + 1.0) * self.cost();
        if self.level_at(now) >= needed {
            return 0.0;
        }
        // The next answer may tell of a full quota, so a queue is given the benefit of that.
        let hoped_for = f64::from(queued > 0.0 && self.awaits_reset) * self.limit;
        let short = (needed - hoped_for - self.level_at_refill()).max(0.0);
        let due = self.refill_from + short / self.refill_rate;
        match queued > 0.0 {
            true => due - now,
            false => due.min(self.newest.answered + LONGEST_PAUSE) - now,
        }
    }

    pub(super) fn closed_for(&self, now: f64) -> Option<f64> {
        let spent = self.awaits_reset && self.level < self.cost() && now < self.refill_from;
        (spent && self.untested.is_none() && self.reset_at > self.refill_from)
            .then_some(self.reset_at - now)
    }

    pub(super) fn promise(&mut self, now: f64) {
        self.spend(now);
        self.promised += self.cost();
    }

    pub(super) fn take_back_promises(&mut self) {
        self.level += std::mem::take(&mut self.promised);
    }

    pub(super) fn spend(&mut self, now: f64) {
        self.level = self.level_at(now) - self.cost();
        if now >= self.refill_from {
            (self.refill_from, self.awaits_reset) = (now, false);
        }
    }

    /// Some servers advertise a quota on only some answers, so it holds for a window more.
    pub(super) fn is_stale(&self, now: f64) -> bool {
        now > self.reset_at.min(self.newest.answered + LONGEST_PAUSE) + LONGEST_WINDOW
    }
}
