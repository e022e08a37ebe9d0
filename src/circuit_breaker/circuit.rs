//! The circuits of one layer: their machines, counts and announcements.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::time::Instant;

use super::machine::{Machine, Summary, Ticket, Transition};
use super::rules::Rules;
use crate::body::{BodyEnd, BodyWatcher};
use crate::classify::{Health, health_at_end};
use crate::dependency::{Dependency, Selector};
use crate::error::{Error, Fault};
use crate::state::{Counters, Evictable, Keyed, Summarized};
use crate::telemetry::{self, CircuitState, EventKind, Observer};

/// Changes that a slow subscriber can fall behind by.
const BACKLOG: usize = 64;

/// A circuit's change of state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StateChange {
    /// Whose circuit it is.
    pub dependency: Dependency,
    /// The state that it left.
    pub from: CircuitState,
    /// The state that it entered.
    pub to: CircuitState,
}

/// What circuits have seen. A call is one attempt here, and a neutral one is neither a success
/// nor a failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CircuitCounts {
    /// Calls let through.
    pub calls: u64,
    /// Calls that showed the upstream working.
    pub successes: u64,
    /// Calls that showed it failing.
    pub failures: u64,
    /// Calls turned away.
    pub refusals: u64,
    /// Changes of state.
    pub state_changes: u64,
}

impl CircuitCounts {
    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            calls: self.calls + other.calls,
            successes: self.successes + other.successes,
            failures: self.failures + other.failures,
            refusals: self.refusals + other.refusals,
            state_changes: self.state_changes + other.state_changes,
        }
    }
}

enum Count {
    Calls,
    Successes,
    Failures,
    Refusals,
    StateChanges,
}

#[derive(Debug)]
pub(super) struct Circuits {
    pub(super) all: Keyed<Circuit>,
    pub(super) board: Arc<Board>,
    /// The orders given by hand, latest last, where `None` stands for every dependency and `true`
    /// for forced open. They also bind circuits that do not exist yet.
    pub(super) orders: Mutex<Vec<(Option<Selector>, bool)>>,
}

/// Where circuits post what outlives them.
#[derive(Debug)]
pub(super) struct Board {
    pub(super) changes: broadcast::Sender<StateChange>,
    pub(super) evicted: Mutex<CircuitCounts>,
}

impl Circuits {
    pub(super) fn new() -> Self {
        let board = Board {
            changes: broadcast::Sender::new(BACKLOG),
            evicted: Mutex::default(),
        };
        Self {
            all: Keyed::default(),
            board: Arc::new(board),
            orders: Mutex::default(),
        }
    }

    #[inline]
    pub(super) fn of(
        &self,
        dependency: &Dependency,
        rules: &Arc<Rules>,
        observer: &Observer,
        now: Instant,
    ) -> Cow<'_, Arc<Circuit>> {
        self.all.get_or_insert(dependency.id(), now, || {
            let forced = self.is_forced(|selector| selector.matches(dependency));
            let machine = Machine::new(rules.clone(), forced);
            telemetry::move_circuit(dependency, CircuitState::Closed, machine.state());
            Circuit {
                machine: Summarized::new(machine),
                counts: Counters::default(),
                dependency: dependency.without_request(),
                observer: observer.clone(),
                board: self.board.clone(),
            }
        })
    }

    pub(super) fn is_forced(&self, applies: impl Fn(&Selector) -> bool) -> bool {
        let orders = self.orders.lock();
        orders
            .iter()
            .rfind(|(scope, _)| scope.as_ref().is_none_or(&applies))
            .is_some_and(|(_, forced)| *forced)
    }
}

pub(super) struct Circuit {
    machine: Summarized<Machine>,
    counts: Counters<5>,
    pub(super) dependency: Dependency,
    observer: Observer,
    board: Arc<Board>,
}

impl Circuit {
    #[inline]
    fn summary(&self) -> Summary {
        Summary(self.machine.summary())
    }

    pub(super) fn update<R>(&self, change: impl FnOnce(&mut Machine) -> R) -> R {
        let (result, transitions) = self.machine.update(|machine| {
            let result = change(machine);
            // Under the lock, so that subscribers see changes in their true order.
            for &Transition { from, to, .. } in &machine.transitions {
                self.counts.increment(Count::StateChanges as usize);
                let _no_subscriber = self.board.changes.send(StateChange {
                    dependency: self.dependency.clone(),
                    from,
                    to,
                });
            }
            (result, std::mem::take(&mut machine.transitions))
        });
        for Transition { from, to, reason } in transitions {
            self.observer.emit(
                &self.dependency,
                EventKind::CircuitChanged { from, to, reason },
            );
        }
        result
    }

    #[inline]
    pub(super) fn admit(&self, now: Instant) -> Result<Ticket, Option<Duration>> {
        let admitted = self
            .summary()
            .closed_ticket()
            .map_or_else(|| self.update(|machine| machine.admit(now)), Ok);
        self.counts.increment(if admitted.is_ok() {
            Count::Calls
        } else {
            Count::Refusals
        } as usize);
        admitted
    }

    #[inline]
    pub(super) fn record(&self, ticket: Ticket, health: Health, slow: bool) {
        let summary = self.summary();
        let changes_nothing = match health {
            Health::Success => {
                self.counts.increment(Count::Successes as usize);
                !slow && summary.ignores_successes()
            }
            Health::Failure => {
                self.counts.increment(Count::Failures as usize);
                false
            }
            Health::Throttled | Health::Neutral => summary.closed_ticket().is_some(),
        };
        if !changes_nothing {
            self.update(|machine| machine.record(ticket, health, slow, Instant::now));
        }
    }

    /// Records a call that ended in `error`.
    pub(super) fn record_error(&self, ticket: Ticket, error: &Error, health: Health, slow: bool) {
        let broke = health == Health::Failure
            && matches!(error.fault(), Fault::Interrupted | Fault::BodyBroken);
        if broke && !self.update(|machine| machine.is_new_break(ticket, Instant::now())) {
            return self.counts.increment(Count::Failures as usize);
        }
        self.record(ticket, health, slow);
    }

    /// Notes a good head, and returns the token under which the body's end is to be reported.
    #[inline]
    pub(super) fn await_body(&self, ticket: Ticket, slow: bool) -> u64 {
        if self.summary().closed_ticket().is_none() {
            self.update(|machine| machine.answered(ticket, Instant::now()));
        }
        ticket.0 << 1 | u64::from(slow)
    }

    pub(super) fn counts(&self) -> CircuitCounts {
        let [calls, successes, failures, refusals, state_changes] = self.counts.read();
        CircuitCounts {
            calls,
            successes,
            failures,
            refusals,
            state_changes,
        }
    }
}

impl BodyWatcher for Circuit {
    fn ended(&self, token: u64, end: BodyEnd<'_>) {
        let (ticket, health, slow) = (Ticket(token >> 1), health_at_end(end), token & 1 == 1);
        match end {
            BodyEnd::Broken(error) => self.record_error(ticket, error, health, slow),
            _ => self.record(ticket, health, slow),
        }
    }
}

impl Evictable for Circuit {
    fn is_at_rest(&self, _: Instant) -> bool {
        self.summary().is_clean()
    }
}

impl Drop for Circuit {
    fn drop(&mut self) {
        let state = self.machine.update(|machine| machine.state());
        telemetry::move_circuit(&self.dependency, state, CircuitState::Closed);
        let mut evicted = self.board.evicted.lock();
        *evicted = evicted.plus(self.counts());
    }
}
