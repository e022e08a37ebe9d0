use super::{Machine, State, Ticket};
use crate::state::Summarize;

/// What healthy calls need to know without taking the lock.
#[derive(Clone, Copy)]
pub(in crate::circuit_breaker) struct Summary(pub(in crate::circuit_breaker) u64);

impl Summary {
    const CLEAN: u64 = 1;
    const SATURATED: u64 = 2;

    #[inline]
    pub(in crate::circuit_breaker) fn is_closed(self) -> bool {
        self.0 != 0
    }

    /// Whether the circuit has been closed ever since it issued this ticket.
    pub(in crate::circuit_breaker) fn is_closed_since(self, ticket: Ticket) -> bool {
        self.is_closed() && self.0 >> 2 <= ticket.0
    }

    pub(in crate::circuit_breaker) fn is_clean(self) -> bool {
        self.0 & Self::CLEAN != 0
    }

    /// Whether recording a success would change nothing.
    #[inline]
    pub(in crate::circuit_breaker) fn ignores_successes(self) -> bool {
        self.0 & Self::SATURATED != 0
    }
}

impl Summarize for Machine {
    fn summary(&self) -> u64 {
        let State::Closed(trip) = &self.state else {
            return 0;
        };
        let flag = |set, flag| {
            if set && self.routes.is_empty() {
                flag
            } else {
                0
            }
        };
        self.first.0 << 2
            | flag(trip.is_clean(), Summary::CLEAN)
            | flag(!trip.needs_successes(), Summary::SATURATED)
    }
}
