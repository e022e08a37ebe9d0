//! The circuits of one layer: their machines, counts and events.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast};
use tokio::time::Instant;

use super::machine::{Attempt, Denied, Machine, Sample, Summary, Ticket, Transition};
use super::routes::Source;
use super::rules::Rules;
use crate::body::{BodyEnd, BodyWatcher};
use crate::call::FailureScope;
use crate::classify::{Health, health_at_end};
use crate::dependency::{Dependency, Selector};
use crate::error::Fault;
use crate::state::{Counters, Evictable, Keyed, RefusalBurst, Summarized};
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
    Successes,
    Failures,
    Refusals,
    StateChanges,
}

#[derive(Debug)]
pub(super) struct Circuits {
    pub(super) all: Keyed<Circuit>,
    pub(super) reports: Arc<Reports>,
    /// The calls of `force_open` and `reset`, latest last, where `None` stands for every dependency and `true`
    /// for forced open. They also apply to circuits that do not exist yet.
    pub(super) overrides: Mutex<Vec<(Option<Selector>, bool)>>,
}

/// The state changes of all circuits, and the counts of those that were evicted.
#[derive(Debug)]
pub(super) struct Reports {
    pub(super) changes: broadcast::Sender<StateChange>,
    pub(super) evicted: Mutex<CircuitCounts>,
}

impl Circuits {
    pub(super) fn new() -> Self {
        let reports = Reports {
            changes: broadcast::Sender::new(BACKLOG),
            evicted: Mutex::default(),
        };
        Self {
            all: Keyed::default(),
            reports: Arc::new(reports),
            overrides: Mutex::default(),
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
        let route = rules.route.as_ref();
        self.all.get_or_insert(dependency.id_on(route), now, || {
            let dependency = &dependency.on(route);
            let forced = self.is_forced(|selector| selector.matches(dependency));
            let machine = Machine::new(rules.clone(), forced);
            telemetry::move_circuit(dependency, CircuitState::Closed, machine.state());
            Circuit {
                machine: Summarized::new(machine),
                next_ticket: AtomicU64::new(Machine::FIRST.0),
                changed: Notify::new(),
                refusals: Mutex::default(),
                counts: Counters::default(),
                dependency: dependency.clone(),
                observer: observer.clone(),
                reports: self.reports.clone(),
            }
        })
    }

    pub(super) fn is_forced(&self, applies: impl Fn(&Selector) -> bool) -> bool {
        let overrides = self.overrides.lock();
        overrides
            .iter()
            .rfind(|(scope, _)| scope.as_ref().is_none_or(&applies))
            .is_some_and(|(_, forced)| *forced)
    }
}

pub(super) struct Circuit {
    machine: Summarized<Machine>,
    next_ticket: AtomicU64,
    /// Wakes the calls that wait for the circuit.
    pub(super) changed: Notify,
    pub(super) refusals: Mutex<RefusalBurst>,
    counts: Counters<4>,
    pub(super) dependency: Dependency,
    observer: Observer,
    reports: Arc<Reports>,
}

impl Circuit {
    #[inline]
    pub(super) fn summary(&self) -> Summary {
        Summary(self.machine.summary())
    }

    pub(super) fn update<R>(&self, change: impl FnOnce(&mut Machine) -> R) -> R {
        let (result, transitions) = self.machine.update(|machine| {
            machine.next = Ticket(self.next_ticket.load(Relaxed));
            let result = change(machine);
            // Under the lock, so that subscribers see changes in their true order.
            for &Transition { from, to, .. } in &machine.transitions {
                self.counts.increment(Count::StateChanges as usize);
                let _no_subscriber = self.reports.changes.send(StateChange {
                    dependency: self.dependency.clone(),
                    from,
                    to,
                });
            }
            (result, std::mem::take(&mut machine.transitions))
        });
        if !transitions.is_empty() {
            self.changed.notify_waiters();
        }
        for Transition { from, to, reason } in transitions {
            self.observer.emit(
                &self.dependency,
                EventKind::CircuitChanged { from, to, reason },
            );
        }
        result
    }

    /// Admits an attempt if the circuit is closed.
    #[inline]
    pub(super) fn try_pass(&self) -> Option<Ticket> {
        self.summary().is_closed().then(|| self.issue())
    }

    pub(super) fn admit(&self, attempt: &Attempt, now: Instant) -> Result<Ticket, Denied> {
        self.update(|machine| machine.admit(attempt, now, || self.issue()))
    }

    #[inline]
    fn issue(&self) -> Ticket {
        Ticket(self.next_ticket.fetch_add(1, Relaxed))
    }

    /// Whether the circuit has not opened since it issued this ticket.
    pub(super) fn still_admits(&self, ticket: Ticket) -> bool {
        self.summary().is_closed_since(ticket) || self.update(|machine| machine.is_current(ticket))
    }

    pub(super) fn count_refusal(&self) {
        self.counts.increment(Count::Refusals as usize);
    }

    /// Notes a good head. The route is worked out only if some route has been failing.
    #[inline]
    pub(super) fn answered(&self, ticket: Ticket, route: impl FnOnce() -> Source) {
        if !self.summary().is_clean() {
            let route = route();
            self.update(|machine| machine.answered(ticket, route, Instant::now()));
        }
    }

    #[inline]
    pub(super) fn record(&self, ticket: Ticket, sample: Sample) -> FailureScope {
        match sample.health {
            Health::Success => self.counts.increment(Count::Successes as usize),
            Health::Failure => self.counts.increment(Count::Failures as usize),
            Health::Throttled | Health::Neutral => {}
        }
        let summary = self.summary();
        let is_bad = sample.health == Health::Failure || sample.slow || sample.route.is_some();
        if !is_bad && summary.ignores_successes() {
            return FailureScope::Call;
        }
        let scope = self.update(|machine| machine.record(ticket, sample, Instant::now()));
        // A probe's slot may have come free.
        if !summary.is_closed() && matches!(sample.health, Health::Throttled | Health::Neutral) {
            self.changed.notify_one();
        }
        scope
    }

    /// Its state now. An open period that has ended takes effect first.
    pub(super) fn state(&self) -> CircuitState {
        self.update(|machine| {
            machine.advance(Instant::now());
            machine.state()
        })
    }

    pub(super) fn counts(&self) -> CircuitCounts {
        let [successes, failures, refusals, state_changes] = self.counts.read();
        CircuitCounts {
            calls: self.next_ticket.load(Relaxed) - Machine::FIRST.0,
            successes,
            failures,
            refusals,
            state_changes,
        }
    }
}

/// The token is the ticket, followed by a bit that says whether the head was slow.
impl BodyWatcher for Circuit {
    fn ended(&self, token: u64, end: BodyEnd<'_>) {
        let sample = Sample {
            broke: matches!(end, BodyEnd::Broken(error) if error.fault() == Fault::BodyBroken),
            ..Sample::new(health_at_end(end), token & 1 == 1)
        };
        self.record(Ticket(token >> 1), sample);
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
        let mut evicted = self.reports.evicted.lock();
        *evicted = evicted.plus(self.counts());
    }
}
