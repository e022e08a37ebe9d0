//! Which attempts pass a circuit that is not closed, and which wait for it.

use std::time::Duration;

use tokio::time::Instant;

use super::{Machine, Probe, State, Ticket};
use crate::circuit_breaker::outage::{SERVER_PERIOD, SHORT, Wait};
use crate::circuit_breaker::routes::Source;
use crate::clock;

/// Each rank of waiter asks for a free probe slot this much later than the one before.
const STAGGER: Duration = Duration::from_millis(2);
/// The rank of a retry, which comes after every first attempt.
const LAST_RANK: u64 = 5;

/// A call may need nearly all of the time before its deadline. So once the circuit has closed, it
/// waits for at most one of this many parts of that time.
const DEADLINE_PARTS: u32 = 100;

/// Enough for a batch to outlast a restart or a deploy.
const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(30);

/// An attempt that asks to pass.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::circuit_breaker) struct Attempt {
    pub(in crate::circuit_breaker) route: Option<Source>,
    /// When its call started. `None` for a call that must not wait.
    pub(in crate::circuit_breaker) started: Option<Instant>,
    pub(in crate::circuit_breaker) deadline: Option<Instant>,
    /// The call's time at open circuits, over all its attempts.
    pub(in crate::circuit_breaker) waited: Duration,
    /// A first attempt's place among those that have arrived during outages.
    pub(in crate::circuit_breaker) arrival: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::circuit_breaker) struct Denied {
    /// When a caller might come back, if that is known.
    pub(in crate::circuit_breaker) retry_after: Option<Duration>,
    /// When to ask again, if the attempt should wait.
    pub(in crate::circuit_breaker) ask_again: Option<Instant>,
}

impl Machine {
    /// Notes a call's first attempt, and returns its place.
    pub(in crate::circuit_breaker) fn arrived(&mut self, now: Instant) -> Option<u64> {
        self.outage.as_mut()?.arrived(self.failure_time, now);
        self.arrivals += 1;
        Some(self.arrivals)
    }

    /// Notes that a call has left without being admitted.
    pub(in crate::circuit_breaker) fn left(&mut self, now: Instant) {
        if let Some(outage) = &mut self.outage {
            outage.callers.ended(now);
        }
    }

    /// `issue` makes the ticket of an attempt that may pass.
    pub(in crate::circuit_breaker) fn admit(
        &mut self,
        attempt: &Attempt,
        now: Instant,
        issue: impl FnOnce() -> Ticket,
    ) -> Result<Ticket, Denied> {
        self.advance(now);
        let (max_wait, likely_to_close) = (self.max_wait(), self.likely_to_close(now));
        let Some(outage) = &mut self.outage else {
            return match self.state {
                State::Closed(_) => Ok(issue()),
                _ => Err(Denied {
                    retry_after: None,
                    ask_again: None,
                }),
            };
        };
        let time_left = max_wait.saturating_sub(attempt.waited);
        let mut wait = Wait::NONE;
        if let Some(started) = attempt.started.filter(|_| !time_left.is_zero()) {
            wait = outage.wait(started, attempt.arrival, self.failure_time, now);
            wait.until = wait.until.or(likely_to_close);
        }
        let deny = |retry_after, next_change: Instant| Denied {
            retry_after: Some(retry_after),
            ask_again: (wait.until.filter(|_| retry_after < time_left))
                .map(|until| until.min(next_change).min(clock::after(now, time_left))),
        };
        let automatic = self.rules.is_automatic();
        if wait.until.is_some() && automatic && outage.is_skipping_jobs(now, max_wait) {
            if attempt.arrival.is_none() {
                return Err(Denied {
                    retry_after: Some(outage.period),
                    ask_again: None,
                });
            }
            outage.skip_job();
            self.last_skip = Some(now);
            return Ok(issue());
        }
        let is_first = attempt.arrival.is_some() && wait.until.is_some();
        let cannot_wait = |at| outage.outlasts_deadline(at, self.failure_time, now);
        let exempt = (attempt.route).is_some_and(|route| self.routes.may_pass(route))
            || (automatic && is_first && attempt.deadline.is_some_and(cannot_wait));
        match &mut self.state {
            State::Open { until: Some(until) } if !exempt => Err(deny(*until - now, *until)),
            State::HalfOpen {
                free_since,
                running,
                ..
            } if !exempt => {
                let slots = running.iter().map(|probe| probe.holds_slot_until);
                let taken: Vec<_> = slots.filter(|until| now < *until).collect();
                if let Some(&free) =
                    (taken.iter().min()).filter(|_| taken.len() >= self.rules.probes as usize)
                {
                    *free_since = free;
                    let passes = running.iter().filter_map(|probe| probe.passes_at);
                    let retry_after = (free - now).min(self.rules.open_period.0);
                    return Err(deny(retry_after, passes.fold(free, Instant::min)));
                }
                *free_since = now.min(*free_since);
                // Where calls are so rare that none has taken the slot, any call will do.
                if !wait.may_probe && now < *free_since + SHORT {
                    return Err(deny(outage.period, now + outage.period));
                }
                // Bad jobs tend to be adjacent, so the newest call is the best probe. A retry is
                // the worst, since its request has failed before.
                let newer = |place| self.arrivals.saturating_sub(place).min(LAST_RANK - 1);
                let turn = *free_since + STAGGER * attempt.arrival.map_or(LAST_RANK, newer) as u32;
                if now < turn && wait.until.is_some() {
                    return Err(deny(turn - now, turn));
                }
                // Slow probes overlap, so that a recovery does not wait for the last one to fail.
                let slot = match automatic {
                    true => self.rules.probe_timeout.min(outage.period),
                    false => self.rules.probe_timeout,
                };
                let outlasts = self
                    .failure_time
                    .outlasted_after(outage.flapping_period)
                    .filter(|_| automatic);
                let ticket = issue();
                running.push(Probe {
                    ticket,
                    sent: now,
                    holds_slot_until: clock::after(now, slot),
                    passes_at: outlasts.map(|time| clock::after(now, time)),
                });
                Ok(ticket)
            }
            _ => Ok(issue()),
        }
    }

    /// How much longer an attempt that has waited until the circuit closed is to wait.
    pub(in crate::circuit_breaker) fn release(
        &mut self,
        attempt: &Attempt,
        now: Instant,
    ) -> Duration {
        let turn = (self.recovery.as_mut()).map_or(Duration::ZERO, |it| it.release(now));
        let spare = (attempt.deadline).map_or(Duration::MAX, |at| (at - now) / DEADLINE_PARTS);
        turn.min(spare)
            .min(self.max_wait().saturating_sub(attempt.waited))
    }

    /// When a probe that has outlasted every failure will count as a success, if that is soon.
    fn likely_to_close(&self, now: Instant) -> Option<Instant> {
        let State::HalfOpen { running, .. } = &self.state else {
            return None;
        };
        let is_late = |probe: &&Probe| now - probe.sent > self.failure_time.slowest();
        let passes = running
            .iter()
            .filter(is_late)
            .filter_map(|probe| probe.passes_at);
        passes.min().filter(|at| *at <= now + SERVER_PERIOD)
    }

    /// The longest that a call may wait, over all its attempts.
    pub(super) fn max_wait(&self) -> Duration {
        match self.rules.max_wait {
            _ if self.rules.open_period.1 > SHORT => Duration::ZERO,
            Some(limit) => limit,
            // The probe that finds a recovery takes time too.
            None => DEFAULT_MAX_WAIT + self.failure_time.slowest(),
        }
    }
}
