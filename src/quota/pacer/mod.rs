//! Paces calls to a quota that only the server knows.
//!
//! Three things can hold a call back, and it goes when none does:
//!
//! - a [`Bucket`] for each quota that the server advertises;
//! - a [`Pause`], while it refuses every call;
//! - a [`LearnedRate`] that is found from its refusals.
//!
//! The last two start only when [`Refusals`] shows a quota, and end when a [`Probe`] shows that they
//! do not help. The parts count time in seconds since the first call, as floats, which cannot
//! overflow.

mod bucket;
mod learned_rate;
mod pause;
mod probe;
mod refusals;
mod reset_unit;
#[cfg(test)]
mod tests;
mod usage;

use std::time::Duration;

use tokio::time::Instant;

use self::bucket::Bucket;
pub(super) use self::bucket::Contradiction;
use self::learned_rate::{LearnedRate, Round};
use self::pause::Pause;
use self::probe::{BURST, Probe, THRESHOLD};
use self::refusals::Refusals;
pub(super) use self::usage::{SAME_RESET, Usage};
use super::advertised::Quota;
use crate::state::{Limiter, RefusalBurst};

/// The longest that a server's word makes calls wait, in seconds. Past it they are refused. It is
/// also how long what a server did is remembered, since it outlasts a per-minute window.
pub(super) const LONGEST_PAUSE: f64 = 120.0;
/// How long it is remembered at most that each id has a quota of its own, in seconds.
const LONGEST_MEMORY: f64 = 3600.0;
/// The most quotas followed at once; a server chooses their names.
const MAX_QUOTAS: usize = 8;
/// How soon a change at the server should be noticed, in seconds, as the breaker notices one.
const REACTION: f64 = 3.0;
/// Delays and resets are rounded up, by as much as this many seconds.
const ROUNDING: f64 = 1.0;
/// The longest common window, in seconds. A quota can refuse every call for that long.
const LONGEST_WINDOW: f64 = 60.0;
/// One slow answer counts for half as much after 14 more.
const ANSWER_TIME_DECAY: f64 = 0.95;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Reply {
    #[default]
    Accepted,
    Throttled,
    /// A 503, which may be an outage or a limiter.
    Unavailable,
}

/// What came back for one attempt. Times are on the [pacer's clock](Pacer::clock).
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Answer {
    pub(super) reply: Reply,
    /// How many attempts were sent before this one.
    pub(super) sequence: u64,
    /// How many have been sent since.
    pub(super) sent_since: u64,
    /// How many attempts the same call made before this one.
    pub(super) retries: u32,
    pub(super) sent: f64,
    pub(super) answered: f64,
    /// The delay that a refusal named, if more than none.
    pub(super) delay: Option<f64>,
}

impl Answer {
    fn is_accepted(&self) -> bool {
        self.reply == Reply::Accepted
    }

    fn latency(&self) -> f64 {
        self.answered - self.sent
    }

    /// The first call to be sent after this one was answered.
    fn next_sequence(&self) -> u64 {
        (self.sequence.saturating_add(self.sent_since)).saturating_add(1)
    }
}

/// What the pacer made of an answer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Assessment {
    pub(super) throttled: bool,
    pub(super) contradiction: Option<Contradiction>,
    /// The server is letting these calls through, so a throttled one will get its turn.
    pub(super) accepting: bool,
    /// Calls are paused, with nothing to suggest that it is for some routes alone.
    #[cfg_attr(
        not(feature = "redis"),
        expect(dead_code, reason = "only a fleet asks")
    )]
    pub(super) pauses_every_route: bool,
}

/// What is known about one quota.
#[derive(Debug, Default)]
pub(super) struct Pacer {
    epoch: Option<Instant>,
    buckets: Vec<Bucket>,
    pause: Option<Pause>,
    rate: Option<LearnedRate>,
    refusals: Refusals,
    /// The server throttles with a bare 503, as nginx does by default.
    throttles_with_503: bool,
    probe: Probe,
    last_accepted: Option<f64>,
    /// The first call to be refused, and whether a later one has been accepted.
    refused_since: Option<u64>,
    has_resumed: bool,
    last_throttled: Option<f64>,
    /// When the buckets were last counted afresh, without the calls that had yet to be sent.
    last_counted: Option<f64>,
    counted_apart_until: Option<f64>,
    /// How many answers were 429 or 503, and when the last came.
    not_accepted: u64,
    last_not_accepted: Option<f64>,
    /// Calls on other routes have been accepted, so the credential as such is not throttled.
    others_work: bool,
    /// The credential had been accepted before there was a pacer.
    worked_before: bool,
    /// How many calls are in the queue.
    waiting: usize,
    /// The longest time that recent accepted calls have taken.
    answer_time: f64,
    pub(super) local_refusals: RefusalBurst,
}

impl Pacer {
    /// Calls have been counted since `epoch`.
    pub(super) fn new(epoch: Instant, worked_before: bool) -> Self {
        Self {
            epoch: Some(epoch),
            worked_before,
            ..Self::default()
        }
    }

    pub(super) fn clock(&self, now: Instant) -> f64 {
        (now.saturating_duration_since(self.epoch.unwrap_or(now))).as_secs_f64()
    }

    /// Whether a call that was let go at `admitted`, and has waited elsewhere since, may still go.
    pub(super) fn confirm(&mut self, admitted: Instant, now: Instant) -> bool {
        let is_news = |at: Option<f64>| at.is_some_and(|at| at >= self.clock(admitted));
        if is_news(self.last_throttled) {
            return self.take(now, &()).is_ok();
        }
        if !is_news(self.last_counted) {
            return true;
        }
        // Calls that were let go since the count are behind this one in the queue. They give their
        // share back and ask again in turn, or each would use up the share of the one in front.
        let now = self.clock(now);
        (self.buckets.iter_mut()).for_each(Bucket::take_back_promises);
        self.last_counted = Some(now);
        let fits = self.has_quota(now);
        if fits {
            self.buckets.iter_mut().for_each(|bucket| bucket.spend(now));
        }
        fits
    }

    /// Obeys a delay that was named elsewhere, whatever was known here. `sent` is the latest call.
    pub(super) fn obey(&mut self, now: Instant, delay: Duration, trial_after: f64, sent: u64) {
        let now = self.clock(now);
        (self.last_throttled, self.others_work) = (Some(now), false);
        (self.probe, self.refusals.refused_after_pause) = Default::default();
        let pause = self.pause.get_or_insert(Pause::new(now, sent));
        pause.last_refused = sent;
        pause.obey(now, delay.as_secs_f64(), trial_after);
    }

    /// Notes that a call on some other route was accepted, which matters if it was sent later.
    pub(super) fn other_route_works(&mut self, sequence: u64) {
        self.others_work |= self.refused_since.is_some_and(|first| sequence > first);
        if self.is_always_refused() {
            self.stop_pacing();
        }
    }

    /// Notes quotas that are counted apart from this one, which is remembered until they reset.
    pub(super) fn other_path_has(&mut self, quotas: &[Quota], now: Instant) {
        if let Some(reset) = quotas
            .iter()
            .map(|quota| quota.reset.as_secs_f64())
            .reduce(f64::max)
        {
            self.counted_apart_until = Some(self.clock(now) + reset.min(LONGEST_MEMORY));
        }
    }

    /// Notes that the server is one whose advertised quotas are known to be enforced.
    pub(super) fn trust_quotas(&mut self) {
        self.buckets.iter_mut().for_each(Bucket::trust);
    }

    /// Notes that a call has to wait. One that can go to another member of a pool tests nothing.
    pub(super) fn consider_trial(&mut self, now: f64) {
        (self.buckets.iter_mut()).for_each(|bucket| bucket.consider_trial(now));
    }

    /// Notes that one more route has been refused, which may be the one that worked.
    pub(super) fn route_joined(&mut self) {
        self.others_work = false;
    }

    /// Such a route gains nothing from waiting in the queue, and would tie up a batch's workers there.
    fn is_always_refused(&self) -> bool {
        (self.others_work && !self.has_resumed) || self.refusals.follow_the_requests()
    }

    fn is_accepting(&self, now: f64) -> bool {
        let lately = self.last_accepted.map(|at| now - at <= LONGEST_PAUSE);
        lately.unwrap_or(self.worked_before)
            && !self.is_always_refused()
            && !self.probe.has_suspended_pacing(now)
    }

    /// Whether calls wait only for an inferred quota that has not proved itself, by giving a steady
    /// rate and by accepting a call that it had refused. A server that accepts nothing is no guess.
    pub(super) fn is_guessing(&self, now: f64) -> bool {
        let has_rate = self.rate.as_ref().is_some_and(|rate| !rate.is_starved());
        (!has_rate || self.refusals.include_every_retry())
            && !self.refusals.are_total()
            && self.has_quota(now)
            && self.closed_for(now).is_none()
    }

    /// Whether a delay that the server named is running.
    pub(super) fn is_told_to_wait(&self, now: f64) -> bool {
        (self.pause.as_ref()).is_some_and(|pause| pause.named_wait(now) > 0.0)
    }

    /// Whether calls are paused, and for so short a time yet that a trial may well end it.
    pub(super) fn has_young_pause(&self, now: f64) -> bool {
        (self.pause.as_ref()).is_some_and(|pause| now - pause.since < LONGEST_PAUSE)
    }

    /// When the advertised quota that is spent comes back.
    pub(super) fn spent_until(&self, now: f64) -> Option<f64> {
        (self
            .buckets
            .iter()
            .filter_map(|bucket| bucket.spent_until(now)))
        .reduce(f64::max)
    }

    /// What was last said of each advertised quota that counts calls.
    pub(super) fn usage(&self) -> impl Iterator<Item = Usage> {
        self.buckets.iter().filter_map(|bucket| bucket.usage)
    }

    /// The time that a call needs for its answer once it has had its turn.
    pub(super) fn answer_time(&self) -> Duration {
        duration(self.answer_time)
    }

    pub(super) fn has_queue(&self) -> bool {
        self.waiting > 0
    }

    /// Whether there is nothing left to remember, so that calls can bypass the pacer.
    pub(super) fn is_idle(&self, now: f64) -> bool {
        let recent = |at: Option<f64>| at.is_some_and(|at| now - at <= LONGEST_PAUSE);
        !self.has_queue()
            && self.buckets.iter().all(|bucket| bucket.is_stale(now))
            && self.rate.as_ref().is_none_or(|rate| rate.is_unneeded(now))
            && !recent(self.last_throttled)
            && !recent(self.counted_apart_until)
            && !recent(self.last_not_accepted)
    }

    pub(super) fn record(&mut self, answer: &Answer, quotas: &[Quota]) -> Assessment {
        let now = answer.answered;
        self.forget_stale(now);
        if !answer.is_accepted() {
            self.not_accepted += 1;
            self.last_not_accepted = Some(now);
        }
        let is_bare_503 = answer.reply == Reply::Unavailable && answer.delay.is_none();
        let refused =
            !answer.is_accepted() && (!is_bare_503 || self.is_throttling_with_503(answer));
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
            self.stop_pacing();
        }
        Assessment {
            throttled: refused && (answer.reply == Reply::Throttled || self.is_limiting(now)),
            contradiction,
            ..self.assess(now)
        }
    }

    /// What can be said without an answer.
    pub(super) fn assess(&self, now: f64) -> Assessment {
        Assessment {
            accepting: self.is_accepting(now),
            pauses_every_route: self.pause.is_some() && !self.others_work,
            ..Assessment::default()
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

    fn stop_pacing(&mut self) {
        (self.pause, self.rate) = (None, None);
    }

    fn is_throttling_with_503(&mut self, answer: &Answer) -> bool {
        self.refusals.record(answer);
        // A server that has stopped accepting anything is down.
        let is_up = (self.last_accepted).is_some_and(|at| answer.sent - at <= REACTION);
        if self.throttles_with_503 && !is_up {
            self.stop_pacing();
        }
        self.throttles_with_503 &= self.rate.is_some();
        self.throttles_with_503 |= is_up
            && self.refusals.suggest_a_limiter()
            && !self.probe.has_suspended_pacing(answer.answered);
        self.throttles_with_503
    }

    fn on_accepted(&mut self, answer: &Answer) {
        self.last_accepted = Some(answer.answered);
        self.answer_time = answer.latency().max(self.answer_time * ANSWER_TIME_DECAY);
        self.has_resumed |= (self.refused_since).is_some_and(|first| answer.sequence > first);
        self.refusals.record(answer);
        self.probe.on_accepted(answer);
        self.end_pause_before(answer);
    }

    fn on_refused(&mut self, answer: &Answer) {
        if answer.reply == Reply::Throttled || answer.delay.is_some() {
            self.refusals.record(answer);
        }
        self.refused_since.get_or_insert(answer.sequence);
        let paused_at = self.pause.as_ref().map_or(answer.sent, |pause| pause.since);
        // A limiter that was accepting calls between its refusals has room again within a second.
        let has_waited = answer.sent - paused_at >= 1.0;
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
        let delay = answer.delay.filter(|_| self.refusals.run() > 1);
        match rate.on_refused(&Answer { delay, ..*answer }) {
            // A 503 may not be throttling at all, so two short rounds will do in place of four.
            Some(Round::Short) if answer.reply == Reply::Unavailable => {
                self.probe.add_evidence(THRESHOLD / 2.0);
            }
            Some(Round::Short) => self.probe.add_evidence(THRESHOLD / 4.0),
            Some(Round::Full) => self.probe.clear_evidence(),
            None => {}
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

    fn has_quota(&self, now: f64) -> bool {
        self.buckets
            .iter()
            .all(|bucket| bucket.wait(now, 0.0) <= 0.0)
    }

    fn wait(&self, now: f64, queued: f64) -> f64 {
        let advertised = self.buckets.iter().map(|bucket| bucket.wait(now, queued));
        advertised
            .chain(self.pause.as_ref().map(|pause| pause.wait(now)))
            .chain(self.rate.as_ref().map(|rate| rate.wait(now)))
            .fold(0.0, f64::max)
    }

    /// The time that the server named, while that is too far off for calls to wait.
    fn closed_for(&self, now: f64) -> Option<f64> {
        let named = self.pause.as_ref().map(|pause| pause.named_wait(now));
        let spent = self
            .buckets
            .iter()
            .filter_map(|bucket| bucket.closed_for(now));
        spent
            .chain(named.filter(|wait| *wait > LONGEST_PAUSE))
            .reduce(f64::max)
    }

    fn forget_stale(&mut self, now: f64) {
        self.buckets.retain(|a| !a.is_stale(now));
        let is_over = (self.pause.as_ref()).is_none_or(|pause| pause.wait(now) < -REACTION);
        if is_over && self.rate.take_if(|rate| rate.is_unneeded(now)).is_some() {
            self.pause = None;
        }
    }
}

impl Limiter for Pacer {
    type Cost = ();

    fn take(&mut self, now: Instant, (): &()) -> Result<(), Duration> {
        let now = self.clock(now);
        self.forget_stale(now);
        if self.waiting > 0 {
            self.consider_trial(now);
        }
        let wait = self.wait(now, 0.0);
        if !(self.has_quota(now) && self.probe.take()) {
            if wait > 0.0 {
                (self.rate.iter_mut()).for_each(|rate| rate.last_needed = now + wait);
                return Err(duration(wait));
            }
            self.pause.iter_mut().for_each(|pause| pause.on_sent(now));
            self.rate.iter_mut().for_each(|rate| rate.on_sent(now));
        }
        self.buckets
            .iter_mut()
            .for_each(|bucket| bucket.promise(now));
        Ok(())
    }

    fn forecast(&self, now: Instant, (): &(), ahead: usize) -> Duration {
        let now = self.clock(now);
        let named = self
            .pause
            .as_ref()
            .map_or(0.0, |pause| pause.named_wait(now));
        let wait = (self.closed_for(now)).unwrap_or_else(|| self.wait(now, ahead as f64));
        duration(wait.max(named))
    }

    fn is_closed(&self, now: Instant) -> bool {
        self.closed_for(self.clock(now)).is_some()
    }

    fn joined(&mut self, _: Instant, (): &()) {
        self.waiting += 1;
    }

    fn left(&mut self, (): &()) {
        self.waiting -= 1;
    }
}

/// Never rounds a wait down to nothing, which would make a waiter spin.
fn duration(seconds: f64) -> Duration {
    if seconds <= 0.0 {
        return Duration::ZERO;
    }
    Duration::try_from_secs_f64(seconds).map_or(Duration::MAX, |d| d.max(Duration::from_nanos(1)))
}
