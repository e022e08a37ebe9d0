use super::{Machine, State, Ticket};
use crate::state::Summarize;

/// What healthy calls need to know without taking the lock.
#[derive(Clone, Copy)]
pub(in crate::circuit_breaker) struct Summary(pub(in crate::circuit_breaker) u64);

impl Summary {
    const CLEAN: u64 = 1;
    const SATURATED: u64 = 2;

    /// The ticket that any call gets, if the circuit is closed.
    #[inline]
    pub(in crate::circuit_breaker) fn closed_ticket(self) -> Option<Ticket> {
        (self.0 != 0).then_some(Ticket(self.0 >> 2))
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
        let State::Closed { ticket, window, .. } = &self.state else {
            return 0;
        };
        let flag = |set, flag| if set { flag } else { 0 };
        ticket.0 << 2
            | flag(window.is_clean(), Summary::CLEAN)
            | flag(window.is_saturated_with_successes(), Summary::SATURATED)
    }
}
