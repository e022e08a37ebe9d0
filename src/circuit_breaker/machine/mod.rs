//! One circuit's state machine.

mod breaks;
mod summary;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub(super) use self::summary::Summary;
use super::rules::Rules;
use super::window::{Totals, Window};
use crate::classify::Health;
use crate::telemetry::CircuitState;
use crate::{clock, jitter};

/// Names an admitted call: either the closed period that admitted it, or one probe. Numbers are
/// never reused, so a result that arrives after the state has changed matches nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Ticket(pub(super) u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Transition {
    pub(super) from: CircuitState,
    pub(super) to: CircuitState,
    pub(super) reason: &'static str,
}

#[derive(Debug)]
enum State {
    Closed {
        first_ticket: Ticket,
        /// Renewed at each break that counts.
        ticket: Ticket,
        last_break: Option<Instant>,
        window: Window,
        streak: u32,
    },
    /// With no end if it was forced open.
    Open { until: Option<Instant> },
    HalfOpen {
        first_ticket: Ticket,
        running: Vec<Probe>,
        passed: Vec<Ticket>,
    },
}

#[derive(Debug)]
struct Probe {
    ticket: Ticket,
    expires: Instant,
    /// Its head was good and its body is still coming.
    answered: bool,
}

#[derive(Debug)]
pub(super) struct Machine {
    rules: Arc<Rules>,
    state: State,
    tickets: u64,
    /// Times opened since it was last closed.
    openings: u32,
    /// For the owner to announce once it has let go of the lock.
    pub(super) transitions: Vec<Transition>,
}

impl Machine {
    pub(super) fn new(rules: Arc<Rules>, forced_open: bool) -> Self {
        let state = if forced_open {
            State::Open { until: None }
        } else {
            closed(&rules, Ticket(1))
        };
        Self {
            rules,
            state,
            tickets: 1,
            openings: 0,
            transitions: Vec::new(),
        }
    }

    pub(super) fn state(&self) -> CircuitState {
        match self.state {
            State::Closed { .. } => CircuitState::Closed,
            State::Open { .. } => CircuitState::Open,
            State::HalfOpen { .. } => CircuitState::HalfOpen,
        }
    }

    /// Makes the changes that time alone brings.
    pub(super) fn advance(&mut self, now: Instant) {
        match &mut self.state {
            State::Open { until: Some(until) } if *until <= now => {
                let first_ticket = Ticket(self.tickets + 1);
                self.enter(
                    State::HalfOpen {
                        first_ticket,
                        running: Vec::new(),
                        passed: Vec::new(),
                    },
                    "open_period_ended",
                );
            }
            State::HalfOpen { running, .. } => {
                // A hung probe frees its slot, and a stream that has lasted this long has passed.
                let expired = running.extract_if(.., |probe| probe.expires <= now);
                let streaming: Vec<_> = expired.filter(|probe| probe.answered).collect();
                streaming
                    .into_iter()
                    .for_each(|probe| self.probe_succeeded(probe.ticket));
            }
            _ => {}
        }
    }

    /// Admits a call, or says when to come back if that is known.
    pub(super) fn admit(&mut self, now: Instant) -> Result<Ticket, Option<Duration>> {
        self.advance(now);
        match &mut self.state {
            State::Closed { ticket, .. } => Ok(*ticket),
            State::Open { until } => Err(until.map(|until| until - now)),
            State::HalfOpen { running, .. } if running.len() < self.rules.probes as usize => {
                self.tickets += 1;
                let ticket = Ticket(self.tickets);
                running.push(Probe {
                    ticket,
                    expires: clock::after(now, self.rules.probe_timeout),
                    answered: false,
                });
                Ok(ticket)
            }
            State::HalfOpen { running, .. } => Err(running
                .first()
                .map(|oldest| (oldest.expires - now).min(self.rules.open_period.0))),
        }
    }

    /// Notes a good head whose body is still to come.
    pub(super) fn answered(&mut self, ticket: Ticket, now: Instant) {
        let State::HalfOpen {
            first_ticket,
            running,
            ..
        } = &mut self.state
        else {
            return;
        };
        match running.iter_mut().find(|probe| probe.ticket == ticket) {
            Some(probe) => probe.answered = true,
            // It outlived its slot, so it gets another in which to prove its body.
            None if ticket.0 >= first_ticket.0 => {
                running.push(Probe {
                    ticket,
                    expires: clock::after(now, self.rules.probe_timeout),
                    answered: true,
                });
            }
            None => {}
        }
    }

    /// The clock is read only if it is needed.
    pub(super) fn record(
        &mut self,
        ticket: Ticket,
        health: Health,
        slow: bool,
        now: impl Fn() -> Instant,
    ) {
        let failed = health == Health::Failure;
        let counts = failed || health == Health::Success;
        match &mut self.state {
            State::Closed {
                first_ticket,
                window,
                streak,
                ..
            } if counts && ticket.0 >= first_ticket.0 => {
                *streak = if failed { streak.saturating_add(1) } else { 0 };
                let totals = window.record(Totals::one(failed, slow), &now);
                if let Some(reason) = self.rules.reason_to_open(*streak, totals) {
                    self.open(now(), reason);
                }
            }
            State::HalfOpen {
                first_ticket,
                running,
                ..
            } if ticket.0 >= first_ticket.0 => {
                running.retain(|probe| probe.ticket != ticket);
                if failed || (counts && slow) {
                    self.open(now(), "probe_failed");
                } else if counts {
                    self.probe_succeeded(ticket);
                }
            }
            _ => {}
        }
    }

    pub(super) fn force_open(&mut self) {
        self.enter(State::Open { until: None }, "forced");
    }

    pub(super) fn close(&mut self, reason: &'static str) {
        self.openings = 0;
        self.tickets += 1;
        self.enter(closed(&self.rules, Ticket(self.tickets)), reason);
    }

    fn probe_succeeded(&mut self, ticket: Ticket) {
        if let State::HalfOpen { passed, .. } = &mut self.state
            && !passed.contains(&ticket)
        {
            passed.push(ticket);
            if passed.len() >= self.rules.close_after as usize {
                self.close("probes_succeeded");
            }
        }
    }

    fn open(&mut self, now: Instant, reason: &'static str) {
        let (first, longest) = self.rules.open_period;
        let mut period = first
            .saturating_mul(2u32.saturating_pow(self.openings))
            .min(longest);
        if self.rules.jittered {
            period = clock::scale(period, 1.0 - jitter::draw() / 4.0);
        }
        self.openings = self.openings.saturating_add(1);
        self.enter(
            State::Open {
                until: Some(clock::after(now, period)),
            },
            reason,
        );
    }

    fn enter(&mut self, state: State, reason: &'static str) {
        let from = self.state();
        self.state = state;
        if from != self.state() {
            self.transitions.push(Transition {
                from,
                to: self.state(),
                reason,
            });
        }
    }
}

fn closed(rules: &Rules, ticket: Ticket) -> State {
    State::Closed {
        first_ticket: ticket,
        ticket,
        last_break: None,
        window: Window::new(rules.window),
        streak: 0,
    }
}
