use std::sync::Arc;

use tokio::sync::broadcast;
use tokio::time::Instant;

use super::circuit::{Circuit, CircuitCounts, Circuits, StateChange};
use crate::dependency::{Dependency, Selector};
use crate::telemetry::CircuitState;

/// Reads and steers the circuits of one [`CircuitBreakerLayer`](crate::CircuitBreakerLayer).
///
/// It covers every dependency until [`dependency`](Self::dependency) narrows it.
#[derive(Clone, Debug)]
pub struct CircuitBreakerHandle {
    circuits: Arc<Circuits>,
    scope: Option<Selector>,
}

/// One circuit, at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CircuitStatus {
    /// Whose circuit it is.
    pub dependency: Dependency,
    /// Its state.
    pub state: CircuitState,
    /// What it has seen.
    pub counts: CircuitCounts,
}

impl CircuitBreakerHandle {
    pub(super) fn new(circuits: Arc<Circuits>) -> Self {
        Self {
            circuits,
            scope: None,
        }
    }

    /// The handle for one dependency, given by its name, its origin (`https://api.example.com`) or
    /// its host. It need not have been called yet.
    #[must_use]
    pub fn dependency(&self, dependency: &str) -> Self {
        Self {
            circuits: self.circuits.clone(),
            scope: Some(Selector::new(dependency)),
        }
    }

    /// The worst state among the circuits covered.
    pub fn state(&self) -> CircuitState {
        let worst = self.circuits().into_iter().map(|status| status.state).max();
        worst.unwrap_or_else(|| {
            let forced = self
                .circuits
                .is_forced(|selector| self.scope.as_ref().is_none_or(|scope| scope == selector));
            if forced {
                CircuitState::Open
            } else {
                CircuitState::Closed
            }
        })
    }

    /// The counts of the circuits covered, added up.
    pub fn counts(&self) -> CircuitCounts {
        let evicted = if self.scope.is_none() {
            *self.circuits.reports.evicted.lock()
        } else {
            CircuitCounts::default()
        };
        self.covered()
            .map(|circuit| circuit.counts())
            .fold(evicted, CircuitCounts::plus)
    }

    /// Each circuit covered, sorted by dependency.
    pub fn circuits(&self) -> Vec<CircuitStatus> {
        let status = |circuit: Arc<Circuit>| CircuitStatus {
            state: circuit.state(),
            dependency: circuit.dependency.clone(),
            counts: circuit.counts(),
        };
        let mut statuses: Vec<_> = self.covered().map(status).collect();
        statuses.sort_by_cached_key(|status| status.dependency.to_string());
        statuses
    }

    /// Watches the circuits covered change state from now on.
    ///
    /// An open circuit turns half-open when it is next called or looked at, not on a timer.
    pub fn watch(&self) -> StateChanges {
        StateChanges {
            changes: self.circuits.reports.changes.subscribe(),
            scope: self.scope.clone(),
        }
    }

    /// Refuses every call until [`reset`](Self::reset).
    pub fn force_open(&self) {
        self.set_override(true);
        self.covered().for_each(|circuit| {
            circuit.update(|machine| machine.force_open());
            circuit.changed.notify_waiters();
        });
    }

    /// Closes the circuits covered and forgets their recent failures. The counts go on, and a
    /// circuit that opens again within 3 s is probed sooner, as after any outage.
    pub fn reset(&self) {
        self.set_override(false);
        self.covered()
            .for_each(|circuit| circuit.update(|machine| machine.close(Instant::now(), "reset")));
    }

    fn set_override(&self, forced: bool) {
        let mut overrides = self.circuits.overrides.lock();
        overrides.retain(|(scope, _)| self.scope.is_some() && *scope != self.scope);
        if forced || !overrides.is_empty() {
            overrides.push((self.scope.clone(), forced));
        }
    }

    fn covered(&self) -> impl Iterator<Item = Arc<Circuit>> {
        self.circuits
            .all
            .entries()
            .into_iter()
            .filter(|circuit| covers(self.scope.as_ref(), &circuit.dependency))
    }
}

fn covers(scope: Option<&Selector>, dependency: &Dependency) -> bool {
    scope.is_none_or(|scope| scope.matches(dependency))
}

/// The changes that a [`CircuitBreakerHandle`] watches.
#[derive(Debug)]
pub struct StateChanges {
    changes: broadcast::Receiver<StateChange>,
    scope: Option<Selector>,
}

impl StateChanges {
    /// The next change, or `None` once the layer, its services and its handles are gone. A reader
    /// that falls more than 64 changes behind skips the oldest.
    pub async fn next(&mut self) -> Option<StateChange> {
        loop {
            match self.changes.recv().await {
                Ok(change) if covers(self.scope.as_ref(), &change.dependency) => {
                    return Some(change);
                }
                Ok(_) | Err(broadcast::error::RecvError::Lagged(_)) => {}
                Err(broadcast::error::RecvError::Closed) => return None,
            }
        }
    }
}
