//! One lost HTTP/2 connection breaks all of its streams at once. That is one piece of evidence,
//! and counting each stream would open the circuit on an upstream that only closed a connection.

use std::time::Duration;

use tokio::time::Instant;

use super::{Machine, State, Ticket};

/// Calls that were in flight together and break within this time shared their fate.
const TOGETHER: Duration = Duration::from_millis(50);

impl Machine {
    /// Notes that a call's connection broke, and says whether that counts as a failure of its own.
    pub(in crate::circuit_breaker) fn is_new_break(
        &mut self,
        broken: Ticket,
        now: Instant,
    ) -> bool {
        let State::Closed {
            ticket, last_break, ..
        } = &mut self.state
        else {
            return true;
        };
        // A count that the user asked for is exact.
        if self.rules.consecutive_failures.is_some() {
            return true;
        }
        if broken != *ticket && last_break.is_some_and(|last| now - last < TOGETHER) {
            return false;
        }
        self.tickets += 1;
        (*ticket, *last_break) = (Ticket(self.tickets), Some(now));
        true
    }
}
