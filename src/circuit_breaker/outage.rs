//! What is known of an outage, from the circuit's opening until it closes, and how long calls wait
//! for it to end.

use std::time::Duration;

use tokio::time::Instant;

use super::callers::Callers;
use super::failure_time::FailureTime;
use super::machine::{Sample, Ticket};
use crate::clock;

/// Every call waits for an outage that is younger than this: a restart or a failover.
pub(super) const SHORT: Duration = Duration::from_secs(3);
/// The longest default open period for a server's calls, which wait only briefly.
pub(super) const SERVER_PERIOD: Duration = Duration::from_millis(550);

/// A server's call waits this long for a probe to be sent, and then for that probe's answer.
const SERVER_WAIT: Duration = Duration::from_millis(2500);
/// No call is refused at once this soon after the first failure. Each also waits for as long as
/// `RETRIES` more failures would have taken, so that it outlasts any outage that a retry loop would.
const EARLY: Duration = Duration::from_secs(10);
const RETRIES: u32 = 3;
/// A recovery is found late by the failure time, and the calls refused meanwhile would have
/// succeeded. After this multiple of that time, they are at most 1% of the outage's calls.
const FAIL_FAST_AFTER: u32 = 60;
/// Calls that have no time to wait for a probe are sent for this multiple of it, for the same
/// reason. It is shorter, since the upstream is spared none of them meanwhile.
const SHED_AFTER: u32 = 10;
/// The share of a server's calls that wait while the rest are refused at once, to make up for
/// a late recovery. It is under half, so that the median call fails at once.
const WAITING_SHARE: f64 = 0.4;
/// A probe that fails this soon delays its caller no more than a refusal does.
const AT_ONCE: Duration = Duration::from_millis(10);

/// The most jobs that a batch sends through an open circuit for each `max_wait` of an outage.
const MAX_SKIPPED: u32 = 128;

/// What a call may do at a circuit that is not closed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wait {
    /// `None` if it is to be refused now.
    pub(super) until: Option<Instant>,
    /// False if failing as a probe would keep its caller for too long.
    pub(super) may_probe: bool,
}

impl Wait {
    pub(super) const NONE: Self = Self {
        until: None,
        may_probe: true,
    };
}

#[derive(Debug)]
pub(super) struct Outage {
    first_failure: Instant,
    /// When the circuit opened.
    pub(super) since: Instant,
    /// The first ticket issued after that.
    pub(super) first_ticket: Ticket,
    /// A success that was sent after this one shows that the outage is over.
    pub(super) newest_failure: Ticket,
    /// When the newest first attempt that has failed was sent.
    newest_failed_call: Instant,
    pub(super) openings: u32,
    pub(super) period: Duration,
    /// A shorter first period, if the last outage ended a moment before this one.
    pub(super) flapping_period: Option<Duration>,
    pub(super) callers: Callers,
    /// First attempts let through to see whether the jobs, and not the upstream, are at fault.
    skipped: u32,
    /// Skipping jobs ended the last outage a moment ago, so bad jobs have probably begun this one.
    follows_bad_jobs: bool,
}

impl Outage {
    pub(super) fn new(
        first_ticket: Ticket,
        failures: FailureTime,
        follows_bad_jobs: bool,
        flapping_period: Option<Duration>,
        now: Instant,
    ) -> Self {
        Self {
            first_failure: failures.first().unwrap_or(now),
            since: now,
            first_ticket,
            newest_failure: Ticket(0),
            newest_failed_call: now,
            openings: 0,
            period: Duration::ZERO,
            flapping_period,
            callers: Callers::new(now),
            skipped: 0,
            follows_bad_jobs,
        }
    }

    /// Notes a call's first attempt.
    pub(super) fn arrived(&mut self, failures: FailureTime, now: Instant) {
        self.callers.arrived(now, self.fails_fast(failures, now));
    }

    pub(super) fn failed(&mut self, ticket: Ticket, sample: &Sample, now: Instant) {
        self.newest_failure = self.newest_failure.max(ticket);
        if sample.retries == 0 {
            let sent = now - sample.failed_after.unwrap_or_default();
            self.newest_failed_call = self.newest_failed_call.max(sent);
        }
    }

    /// `place` is that of a first attempt.
    pub(super) fn wait(
        &self,
        started: Instant,
        place: Option<u64>,
        failures: FailureTime,
        now: Instant,
    ) -> Wait {
        if now < self.all_wait_until(failures) || !self.callers.are_independent() {
            return Wait {
                until: Some(now + SHORT),
                may_probe: true,
            };
        }
        // A stalled upstream has a backlog, and calls that waited would stall it again.
        if failures.is_unbounded() {
            return Wait::NONE;
        }
        let failure = failures.slowest();
        let in_share = |place| (place as f64 * WAITING_SHARE).fract() < WAITING_SHARE;
        if self.fails_fast(failures, started) && !place.is_some_and(in_share) {
            return Wait {
                until: None,
                may_probe: failure <= AT_ONCE,
            };
        }
        let is_early = started < self.first_failure + EARLY;
        let last_probe = started + SERVER_WAIT + failure * RETRIES * u32::from(is_early);
        // Probes can be held up in a queue below, and then nothing shows that the call would fail.
        let until = match self.newest_failed_call < started {
            true => (last_probe + failure).max(now + self.period),
            false => last_probe + failure,
        };
        Wait {
            until: Some(until).filter(|until| now < *until),
            may_probe: now < last_probe,
        }
    }

    /// Whether a call has too little time to wait for a probe and then be answered, while the outage
    /// may well be over already. Slow failures show only how things were when they were sent.
    pub(super) fn outlasts_deadline(
        &self,
        deadline: Instant,
        failures: FailureTime,
        now: Instant,
    ) -> bool {
        let failure = failures.slowest();
        now < self.since + failure * SHED_AFTER && deadline - now < failure * 2 + self.period
    }

    /// Whether most of a server's calls that start at this time are refused at once.
    pub(super) fn fails_fast(&self, failures: FailureTime, at: Instant) -> bool {
        let after = match failures.is_unbounded() {
            true => Duration::ZERO,
            false => EARLY.max(failures.slowest() * FAIL_FAST_AFTER),
        };
        self.callers.are_independent()
            && at >= (self.first_failure + after).max(self.all_wait_until(failures))
    }

    /// A stall that follows another outage was likely caused by the calls that waited for that one.
    fn all_wait_until(&self, failures: FailureTime) -> Instant {
        match failures.is_unbounded() && self.flapping_period.is_some() {
            true => self.since,
            false => self.since + SHORT,
        }
    }

    /// A run of bad jobs looks like an outage to a batch, since its workers hold nothing else to
    /// probe with. So when its calls have nearly waited their limit, some jobs get one attempt each.
    pub(super) fn is_skipping_jobs(&self, now: Instant, max_wait: Duration) -> bool {
        self.skipped / MAX_SKIPPED < self.waits_passed(now, max_wait)
            && !self.callers.are_independent()
    }

    pub(super) fn skip_job(&mut self) {
        self.skipped += 1;
    }

    /// Whether the callers are a batch that is still waiting for the outage to end.
    pub(super) fn is_holding_batch(&self, now: Instant, max_wait: Duration) -> bool {
        self.waits_passed(now, max_wait) == 0 && !self.callers.are_independent()
    }

    /// How many times the batch has waited for nine tenths of `max_wait`.
    fn waits_passed(&self, now: Instant, max_wait: Duration) -> u32 {
        let wait = clock::scale(max_wait, 0.9).max(SHORT);
        (now - self.since).div_duration_f64(wait) as u32 + u32::from(self.follows_bad_jobs)
    }
}
