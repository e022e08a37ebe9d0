//! What the pacer learns from an answer.

use super::bucket::Bucket;
use super::learned_rate::{LearnedRate, Round};
use super::pause::Pause;
use super::probe::{BURST, THRESHOLD};
use super::{Answer, Assessment, LONGEST_PAUSE, LONGEST_WINDOW, Pacer, Quota, REACTION, Reply};

/// The most quotas followed at once; a server chooses their names.
pub(super) const MAX_QUOTAS: usize = 8;

impl Pacer {
    pub(in crate::quota) fn record(&mut self, answer: &Answer, quotas: &[Quota]) -> Assessment {
        let now = answer.answered;
        self.forget_stale(now);
        if self.rate.is_none() {
            self.baseline.record(answer);
        }
        if !answer.is_accepted() {
            self.not_accepted += 1;
            self.last_not_accepted = Some(now);
        }
        let refused =
            !answer.is_accepted() && (!answer.is_bare_503() || self.is_throttling_with_503(answer));
        // Calls that left before a quota was known say nothing against following it.
        let (mut explained, mut contradiction) = (false, None);
        for quota in quotas {
            self.last_counted = Some(now);
            if let Some(bucket) = self.bucket(quota, answer) {
                contradiction = contradiction.max(bucket.contradiction(quota, answer));
                bucket.update(quota, answer, refused);
                explained |= bucket.explains(quota, answer);
            }
        }
        if refused {
            self.last_throttled = Some(now);
            self.trust_quotas();
            if !explained {
                self.on_refused(answer);
            }
        } else if answer.is_accepted() {
            self.on_accepted(answer);
        }
        // The calls that were already under way may show that a run was only chance.
        let is_chance = !self.throttles_with_503 && self.refusals.are_scattered();
        (self.rate).take_if(|rate| is_chance && rate.started_after(answer));
        if self.probe.is_settled_by(answer) || self.is_always_refused() {
            self.give_up_pacing(now);
        }
        Assessment {
            throttled: refused && (answer.reply == Reply::Throttled || self.is_limiting(now)),
            contradiction,
            ..self.assess(now)
        }
    }

    /// Whether 503s are a limiter's, and so no sign of an outage: they are being paced, or the
    /// server has been found to accept other calls in between.
    fn is_limiting(&self, now: f64) -> bool {
        let is_selective =
            self.probe.has_suspended_pacing(now) || self.refusals.follow_the_requests();
        let is_up = (self.last_accepted).is_some_and(|at| now - at <= LONGEST_PAUSE);
        self.rate.is_some() || (is_selective && is_up)
    }

    fn is_throttling_with_503(&mut self, answer: &Answer) -> bool {
        self.refusals.record(answer);
        // A server that has stopped accepting anything is down.
        let is_up = (self.last_accepted).is_some_and(|at| answer.sent - at <= REACTION);
        if self.rate.as_ref().is_some_and(LearnedRate::has_collapsed) {
            self.take_503s_for_outages(answer.answered);
        } else if self.throttles_with_503 && !is_up {
            self.give_up_pacing(answer.answered);
        }
        self.throttles_with_503 &= self.rate.is_some();
        self.throttles_with_503 |= is_up
            && (answer.answered >= self.flaps_until
                || self.refusals.alternate_quickly(answer.sent))
            && self.refusals.suggest_a_limiter()
            && !self.probe.has_suspended_pacing(answer.answered);
        self.throttles_with_503
    }

    fn take_503s_for_outages(&mut self, now: f64) {
        self.flaps_until = now + LONGEST_PAUSE;
        if self.throttles_with_503 {
            self.give_up_pacing(now);
        }
    }

    fn on_accepted(&mut self, answer: &Answer) {
        self.last_accepted = Some(answer.answered);
        self.has_resumed |= (self.refused_since).is_some_and(|first| answer.sequence > first);
        self.refusals.record(answer);
        self.probe.on_accepted(answer);
        self.rate
            .iter_mut()
            .for_each(|rate| rate.on_accepted(answer));
        self.end_pause_before(answer);
    }

    fn on_refused(&mut self, answer: &Answer) {
        if answer.reply == Reply::Throttled || answer.delay.is_some() {
            self.refusals.record(answer);
        }
        self.refused_since.get_or_insert(answer.sequence);
        let paused_at = self.pause.as_ref().map_or(answer.sent, |pause| pause.since);
        // A limiter that was accepting calls between its refusals has room again within a second.
        // Under a measured rate, first attempts would be refused too if the quota were spent.
        let is_paced = self.rate.as_ref().is_some_and(LearnedRate::is_measured);
        let has_waited =
            answer.sent - paused_at >= 1.0 || (is_paced && self.refusals.are_of_retries_alone());
        self.refusals.refused_after_pause += u64::from(has_waited && answer.retries > 0);

        // The server's word counts for a pause, and makes a rate less urgent.
        let named = i32::from(answer.delay.is_some());
        let shows_quota =
            self.throttles_with_503 || self.refusals.are_heavy() || self.refusals.are_shared(named);
        let is_suspended = self.probe.has_suspended_pacing(answer.answered);
        if self.rate.is_some() {
            self.slow_down(answer, paused_at);
        } else if shows_quota && !is_suspended {
            self.rate = Some(LearnedRate::new(
                answer,
                self.refusals.run(),
                self.not_accepted,
                std::mem::take(&mut self.baseline).per_second(answer.sent),
            ));
        }

        let run = u64::from(self.refusals.run());
        let is_spent = run > 1 && self.rate.as_ref().is_some_and(LearnedRate::is_in_recovery);
        // Once a burst has shown that there is no quota, it takes as long a run to say otherwise.
        if is_spent || (self.refusals.are_shared(-named) && (!is_suspended || run >= BURST)) {
            let pause = Pause::new(answer.answered, answer.sequence);
            self.pause.get_or_insert(pause).on_refused(answer);
            self.probe.on_pause(answer);
        } else {
            self.end_pause_before(answer);
        }
    }

    /// Tells the learned rate of a refusal, and the probe of whether a quota would have made it.
    fn slow_down(&mut self, answer: &Answer, paused_at: f64) {
        let Some(rate) = &mut self.rate else { return };
        let delay = answer
            .delay
            .filter(|_| self.refusals.run() > 1 && !self.probe.doubts_delays());
        match rate.on_refused(&Answer { delay, ..*answer }) {
            // A 503 may not be throttling at all, so two short rounds will do in place of four.
            Some(Round::Short) if answer.reply == Reply::Unavailable => {
                self.probe.add_evidence(THRESHOLD / 2.0);
            }
            Some(Round::Short) => self.probe.add_evidence(THRESHOLD / 4.0),
            Some(Round::Full) => self.probe.clear_evidence(),
            None => {}
        }
        // Rare strays end full rounds, as a quota does, but the rate goes on falling. Bare 503s that
        // do so are taken for outages instead.
        if self.refusals.are_rare() && !answer.is_bare_503() && rate.take_fall() {
            self.probe.call_for_burst();
        }
        // A quota refuses trials too, for the delay that it names or until its window ends.
        let silence = answer.sent - paused_at.max(self.last_accepted.unwrap_or(0.0));
        let window = f64::from(!rate.is_starved()) * LONGEST_WINDOW;
        let is_overdue = silence > answer.delay.unwrap_or(window);
        // Where calls are far apart, one stands for the trials that would have fitted in between.
        let gap = answer.delay.unwrap_or(0.0).max(1.0 / rate.per_second);
        let evidence = f64::from(is_overdue) * (gap / REACTION).max(1.0);
        if let Some(end_of_burst) = self.probe.on_refused(answer, evidence, rate.per_second) {
            rate.extend_recovery(end_of_burst);
            // An upstream that is down half of the time refuses whole bursts too, as a limiter does.
            if self.throttles_with_503 && rate.is_starved() && self.probe.is_repeating_burst() {
                self.probe.forget_bursts();
                self.take_503s_for_outages(answer.answered);
            }
        }
    }

    fn end_pause_before(&mut self, answer: &Answer) {
        (self.pause).take_if(|pause| answer.sequence > pause.last_refused);
    }

    fn bucket(&mut self, quota: &Quota, answer: &Answer) -> Option<&mut Bucket> {
        let known = self.buckets.iter().position(|bucket| bucket.follows(quota));
        if known.is_none() && self.buckets.len() < MAX_QUOTAS {
            self.buckets.push(Bucket::new(quota, *answer));
            return self.buckets.last_mut();
        }
        self.buckets.get_mut(known?)
    }
}
