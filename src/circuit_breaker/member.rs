//! The circuit of one member of a pool. The pool decides when to try a member that is ejected, so
//! nothing waits here.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::CircuitBreakerLayer;
use super::circuit::{Circuit, CircuitCounts};
use super::gate::{Breaker, Permit};
use super::machine::Attempt;
use crate::call::Call;
use crate::telemetry::CircuitState;

pub(crate) struct MemberCircuit {
    pub(crate) breaker: Breaker,
    /// Made by the first call, whose hooks then hear of its changes.
    circuit: OnceLock<Arc<Circuit>>,
}

impl MemberCircuit {
    pub(crate) fn new() -> Self {
        // Ejecting a member by mistake costs no call, so it takes less evidence than an outage does.
        let layer = CircuitBreakerLayer::new()
            .consecutive_failures(5)
            .open_for(Duration::from_secs(1))
            .probes(8);
        Self {
            breaker: layer.breaker,
            circuit: OnceLock::new(),
        }
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        (self.circuit.get()).is_none_or(|circuit| circuit.summary().is_closed())
    }

    /// `None` if the circuit would not count the attempt.
    pub(crate) fn admit(&self, call: &Call) -> Option<Permit> {
        let Breaker {
            circuits, rules, ..
        } = &self.breaker;
        let make = || circuits.of(&call.dependency, rules, &call.observer, call.now);
        let circuit = self.circuit.get_or_init(|| make().into_owned());
        let probe = || circuit.admit(&Attempt::default(), call.now).ok();
        let ticket = circuit.try_pass().or_else(probe)?;
        Some(self.breaker.permit(circuit.clone(), ticket))
    }

    pub(crate) fn status(&self) -> (CircuitState, CircuitCounts) {
        match self.circuit.get() {
            Some(circuit) => (circuit.state(), circuit.counts()),
            None => (CircuitState::Closed, CircuitCounts::default()),
        }
    }
}
