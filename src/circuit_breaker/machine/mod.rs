//! One circuit's state machine.

mod admit;
mod summary;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub(super) use self::admit::{Attempt, Denied};
pub(super) use self::summary::Summary;
use super::failure_time::FailureTime;
use super::outage::{Outage, SERVER_PERIOD, SHORT};
use super::recovery::Recovery;
use super::routes::{FailingSources, Source};
use super::rules::Rules;
use super::trip::Trip;
use crate::call::FailureScope;
use crate::classify::Health;
use crate::telemetry::CircuitState;
use crate::{clock, jitter};

/// An attempt's number, in the order of admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(pub(super) u64);

/// How an attempt ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) health: Health,
    pub(super) slow: bool,
    /// How many attempts of the same call had failed before it.
    pub(super) retries: u32,
    /// Its call may wait for the circuit.
    pub(super) can_wait: bool,
    /// Its connection broke.
    pub(super) broke: bool,
    /// How long a failure took, unless it was a hang or came after the head.
    pub(super) failed_after: Option<Duration>,
    /// Where it failed, even if that is not held against the dependency. Unknown at the end of a body.
    pub(super) route: Option<Source>,
}

impl Sample {
    pub(super) fn new(health: Health, slow: bool) -> Self {
        Self {
            health,
            slow,
            retries: 0,
            can_wait: false,
            broke: false,
            failed_after: None,
            route: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Transition {
    pub(super) from: CircuitState,
    pub(super) to: CircuitState,
    pub(super) reason: &'static str,
}

#[derive(Debug)]
enum State {
    Closed(Trip),
    /// With no end if it was forced open.
    Open {
        until: Option<Instant>,
    },
    HalfOpen {
        /// When a probe's slot last came free, or next will.
        free_since: Instant,
        running: Vec<Probe>,
        passed: Vec<Ticket>,
    },
}

#[derive(Debug)]
struct Probe {
    ticket: Ticket,
    sent: Instant,
    holds_slot_until: Instant,
    /// When it counts as a success if it has not failed by then.
    passes_at: Option<Instant>,
}

#[derive(Debug)]
pub(super) struct Machine {
    rules: Arc<Rules>,
    state: State,
    /// The first ticket issued in this state. The results of earlier ones are out of date.
    first: Ticket,
    /// The next ticket to be issued, which the owner keeps up to date.
    pub(super) next: Ticket,
    routes: FailingSources,
    failure_time: FailureTime,
    outage: Option<Box<Outage>>,
    /// How many first attempts have arrived in all outages, since a call can wait through several.
    arrivals: u64,
    /// `None` under a rule that the user set, which is followed exactly.
    recovery: Option<Box<Recovery>>,
    /// When a batch's job was last sent through the open circuit.
    last_skip: Option<Instant>,
    /// How common failures were when the circuit opened.
    usual_run: f64,
    /// For the owner to announce once it has let go of the lock.
    pub(super) transitions: Vec<Transition>,
}

impl Machine {
    pub(super) const FIRST: Ticket = Ticket(1);

    pub(super) fn new(rules: Arc<Rules>, forced_open: bool) -> Self {
        let state = if forced_open {
            State::Open { until: None }
        } else {
            State::Closed(Trip::new(&rules, Self::FIRST, 0.0))
        };
        Self {
            rules,
            state,
            first: Self::FIRST,
            next: Self::FIRST,
            routes: FailingSources::default(),
            failure_time: FailureTime::default(),
            outage: None,
            arrivals: 0,
            recovery: None,
            last_skip: None,
            usual_run: 0.0,
            transitions: Vec::new(),
        }
    }

    pub(super) fn state(&self) -> CircuitState {
        match self.state {
            State::Closed(_) => CircuitState::Closed,
            State::Open { .. } => CircuitState::Open,
            State::HalfOpen { .. } => CircuitState::HalfOpen,
        }
    }

    pub(super) fn is_current(&self, ticket: Ticket) -> bool {
        ticket >= self.first
    }

    /// Ends an open period or a probe whose time is up.
    pub(super) fn advance(&mut self, now: Instant) {
        match &mut self.state {
            State::Open { until: Some(until) } if *until <= now => {
                let state = State::HalfOpen {
                    free_since: *until,
                    running: Vec::new(),
                    passed: Vec::new(),
                };
                self.enter(state, "open_period_ended");
            }
            State::HalfOpen { running, .. } => {
                let is_over =
                    |probe: &mut Probe| probe.passes_at.unwrap_or(probe.holds_slot_until) <= now;
                let over: Vec<_> = running.extract_if(.., is_over).collect();
                for probe in over.iter().filter(|probe| probe.passes_at.is_some()) {
                    self.probe_succeeded(probe.ticket, now);
                }
            }
            _ => {}
        }
    }

    /// Notes a good head, whether or not a body is still to come.
    pub(super) fn answered(&mut self, ticket: Ticket, route: Source, now: Instant) {
        self.routes.answered(route, ticket);
        if let State::HalfOpen { running, .. } = &mut self.state
            && ticket >= self.first
        {
            // A stream that lasts as long as a probe may has passed.
            let expiry = clock::after(now, self.rules.probe_timeout);
            match running.iter_mut().find(|probe| probe.ticket == ticket) {
                Some(probe) => _ = probe.passes_at.get_or_insert(probe.holds_slot_until),
                // Its slot has expired, so it gets another while its body streams.
                None => running.push(Probe {
                    ticket,
                    sent: now,
                    holds_slot_until: expiry,
                    passes_at: Some(expiry),
                }),
            }
        }
    }

    /// Notes that a probe is waiting in a queue below, so it must not pass merely by lasting.
    pub(super) fn queued(&mut self, ticket: Ticket) {
        if let State::HalfOpen { running, .. } = &mut self.state
            && let Some(probe) = running.iter_mut().find(|probe| probe.ticket == ticket)
        {
            probe.passes_at = None;
        }
    }

    /// Records how an attempt ended, and says what a failure is part of.
    pub(super) fn record(
        &mut self,
        ticket: Ticket,
        mut sample: Sample,
        now: Instant,
    ) -> FailureScope {
        let automatic = self.rules.is_automatic();
        let route = sample.route.filter(|_| automatic);
        let broken_route = route.is_some_and(|route| self.routes.failed(route, ticket));
        // Every failing route is now known to fail while others work, so there is no outage.
        let explained = sample.health == Health::Failure
            && route.is_some()
            && !broken_route
            && self.routes.are_explained();
        if explained && self.outage.is_some() {
            self.close(now, "other_routes_work");
            return FailureScope::Route;
        }
        if broken_route {
            sample.health = Health::Neutral;
        }
        if sample.health == Health::Failure && ticket >= self.first {
            self.failure_time.record(sample.failed_after, now);
        }
        let outdated = ticket < self.first;
        if !outdated {
            self.record_current(ticket, &sample, now);
        }
        if let Some(outage) = &mut self.outage {
            outage.callers.ended(now);
            if sample.health == Health::Failure {
                outage.failed(ticket, &sample, now);
            }
            let recovered =
                sample.health == Health::Success && !sample.slow && ticket > outage.newest_failure;
            // A probe's success is counted towards `close_after` instead.
            if automatic && recovered && (outdated || self.state() == CircuitState::Open) {
                self.close(now, "later_call_succeeded");
            }
        }
        match &self.outage {
            _ if broken_route => FailureScope::Route,
            Some(outage) => {
                // Not the calls that were in flight at the opening, which may be thousands.
                let is_probe = !outdated || ticket >= outage.first_ticket;
                self.scope_in(outage, sample.can_wait, is_probe, now)
            }
            None if outdated => FailureScope::Outage,
            None => FailureScope::Call,
        }
    }

    fn scope_in(
        &self,
        outage: &Outage,
        can_wait: bool,
        is_probe: bool,
        now: Instant,
    ) -> FailureScope {
        let max_wait = self.max_wait();
        let may_hold = can_wait && self.rules.is_automatic() && !max_wait.is_zero();
        if outage.fails_fast(self.failure_time, now)
            || (may_hold && outage.is_skipping_jobs(now, max_wait))
        {
            FailureScope::LongOutage
        } else if may_hold && is_probe && outage.is_holding_batch(now, max_wait) {
            FailureScope::HeldBatch
        } else {
            FailureScope::Outage
        }
    }

    fn record_current(&mut self, ticket: Ticket, sample: &Sample, now: Instant) {
        match &mut self.state {
            State::Closed(trip) => match trip.record(&self.rules, ticket, sample, self.next, now) {
                Some(reason) => {
                    self.usual_run = trip.usual_run;
                    self.open(now, reason);
                }
                None if trip.is_clean() => self.failure_time = FailureTime::default(),
                None => {}
            },
            State::HalfOpen { running, .. } => {
                running.retain(|probe| probe.ticket != ticket);
                if sample.health == Health::Failure || sample.slow {
                    self.open(now, "probe_failed");
                } else if sample.health == Health::Success {
                    self.probe_succeeded(ticket, now);
                }
            }
            State::Open { .. } => {}
        }
    }

    pub(super) fn force_open(&mut self) {
        self.outage = None;
        self.enter(State::Open { until: None }, "forced");
    }

    pub(super) fn close(&mut self, now: Instant, reason: &'static str) {
        let outage = self.outage.take().filter(|_| self.rules.is_automatic());
        self.recovery = outage.map(|outage| Box::new(Recovery::new(outage.since, now)));
        self.failure_time = FailureTime::default();
        self.routes.keep_broken();
        let trip = Trip::new(&self.rules, self.next, std::mem::take(&mut self.usual_run));
        self.enter(State::Closed(trip), reason);
    }

    fn probe_succeeded(&mut self, ticket: Ticket, now: Instant) {
        if let State::HalfOpen { passed, .. } = &mut self.state
            && !passed.contains(&ticket)
        {
            passed.push(ticket);
            if passed.len() >= self.rules.close_after as usize {
                self.close(now, "probes_succeeded");
            }
        }
    }

    fn open(&mut self, now: Instant, reason: &'static str) {
        let lately = SHORT + self.failure_time.slowest() * 3;
        let follows_bad_jobs = self.last_skip.is_some_and(|at| now - at < lately);
        let recovery = self.recovery.as_ref().filter(|_| !self.rules.period_chosen);
        let flapping_period = recovery.and_then(|recovery| recovery.period_if_flapping(now));
        let new_outage = || {
            Box::new(Outage::new(
                self.next,
                self.failure_time,
                follows_bad_jobs,
                flapping_period,
                now,
            ))
        };
        let outage = self.outage.get_or_insert_with(new_outage);
        let (mut first, mut longest) = self.rules.open_period;
        first = (outage.flapping_period).map_or(first, |period| period.min(first));
        if outage.callers.are_independent() && !self.rules.period_chosen {
            longest = SERVER_PERIOD;
        }
        outage.period = (first.saturating_mul(2u32.saturating_pow(outage.openings))).min(longest);
        if self.rules.jittered {
            outage.period = clock::scale(outage.period, 1.0 - jitter::draw() / 4.0);
        }
        outage.openings = outage.openings.saturating_add(1);
        let until = Some(clock::after(now, outage.period));
        self.enter(State::Open { until }, reason);
    }

    fn enter(&mut self, state: State, reason: &'static str) {
        let from = self.state();
        (self.state, self.first) = (state, self.next);
        if from != self.state() {
            self.transitions.push(Transition {
                from,
                to: self.state(),
                reason,
            });
        }
    }
}
