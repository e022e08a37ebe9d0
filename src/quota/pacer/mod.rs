//! Paces calls to a quota that only the server knows.
//!
//! Four things can hold a call back, and it goes when none does:
//!
//! - a [`Bucket`] for each quota that the server advertises;
//! - a [`Pause`], while it refuses every call;
//! - a [`LearnedRate`] that is found from its refusals;
//! - a [`Drain`], which empties the queue when a rate for 503s is dropped.
//!
//! A pause and a rate start only when [`Refusals`] shows a quota, and end when a [`Probe`] shows that
//! they do not help. The parts count time in seconds since the first call, as floats, which cannot
//! overflow.

mod admit;
mod baseline;
mod bucket;
mod drain;
mod learn;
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

pub(super) use self::admit::Outlook;
use self::baseline::Baseline;
use self::bucket::Bucket;
pub(super) use self::bucket::Contradiction;
use self::drain::Drain;
use self::learned_rate::LearnedRate;
use self::pause::Pause;
use self::probe::Probe;
use self::refusals::Refusals;
pub(super) use self::usage::{SAME_RESET, Usage};
use super::advertised::Quota;

/// The longest that a server's word makes calls wait, in seconds. Past it they are refused. It is
/// also how long what a server did is remembered, since it outlasts a per-minute window.
pub(super) const LONGEST_PAUSE: f64 = 120.0;
/// How long it is remembered at most that each id has a quota of its own, in seconds.
const LONGEST_MEMORY: f64 = 3600.0;
/// How soon a change at the server should be noticed, in seconds, as the breaker notices one.
const REACTION: f64 = 3.0;
/// Delays and resets are rounded up, by as much as this many seconds.
const ROUNDING: f64 = 1.0;
/// The longest common window, in seconds. A quota can refuse every call for that long.
const LONGEST_WINDOW: f64 = 60.0;
/// Timers tick once a millisecond, and late, so calls closer than this may go together.
const CATCH_UP: f64 = 0.004;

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

    fn is_bare_503(&self) -> bool {
        self.reply == Reply::Unavailable && self.delay.is_none()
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
    baseline: Baseline,
    drain: Option<Drain>,
    refusals: Refusals,
    /// The server throttles with a bare 503, as nginx does by default.
    throttles_with_503: bool,
    /// Until then its 503s are taken for short outages, since slowing down did not stop them,
    /// unless they come too quickly for that.
    flaps_until: f64,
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

    /// Obeys a delay that was named elsewhere, whatever was known here. `sent` is the latest call.
    pub(super) fn obey(&mut self, now: Instant, delay: Duration, trial_after: f64, sent: u64) {
        let now = self.clock(now);
        (self.last_throttled, self.others_work) = (Some(now), false);
        (self.probe, self.refusals.refused_after_pause) = Default::default();
        let pause = self.pause.get_or_insert(Pause::new(now, sent));
        (pause.last_refused, pause.is_relayed) = (sent, true);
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

    pub(super) fn has_relayed_pause(&self) -> bool {
        self.pause.as_ref().is_some_and(|pause| pause.is_relayed)
    }

    /// For how long calls have been paused, if they are.
    pub(super) fn pause_age(&self, now: f64) -> Option<f64> {
        self.pause.as_ref().map(|pause| now - pause.since)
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

    /// What can be said without an answer.
    pub(super) fn assess(&self, now: f64) -> Assessment {
        Assessment {
            accepting: self.is_accepting(now),
            pauses_every_route: self.pause.is_some() && !self.others_work,
            ..Assessment::default()
        }
    }

    fn stop_pacing(&mut self) {
        (self.pause, self.rate) = (None, None);
    }

    /// Stops pacing that has not helped.
    fn give_up_pacing(&mut self, now: f64) {
        if self.throttles_with_503 && self.rate.is_some() {
            self.drain = Some(Drain::new(now));
        }
        self.stop_pacing();
    }

    fn forget_stale(&mut self, now: f64) {
        self.buckets.retain(|a| !a.is_stale(now));
        let is_over = (self.pause.as_ref()).is_none_or(|pause| pause.wait(now) < -REACTION);
        if is_over && self.rate.take_if(|rate| rate.is_unneeded(now)).is_some() {
            self.pause = None;
        }
    }
}
