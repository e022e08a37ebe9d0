//! The wait for a circuit that is not closed.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::circuit::Circuit;
use super::machine::{Attempt, Ticket};
use crate::clock;

/// Waits for admission. A refusal says when to come back, if that is known.
///
/// Each waiter has its own timer, so none depends on another being polled.
pub(super) async fn wait(
    circuit: &Circuit,
    attempt: &mut Attempt,
    is_retry: bool,
) -> Result<Ticket, Option<Duration>> {
    if !is_retry {
        attempt.arrival = circuit.update(|machine| machine.arrived(Instant::now()));
    }
    let deadline = attempt.deadline;
    let (mut waiting, mut is_delayed) = (Waiting(Some(circuit)), false);
    let mut has_had_turn = false;
    loop {
        let mut changed = pin!(circuit.changed.notified());
        changed.as_mut().enable();
        let now = Instant::now();
        let denied = match circuit.admit(attempt, now) {
            Ok(ticket) => {
                waiting.0 = None;
                return Ok(ticket);
            }
            Err(denied) => denied,
        };
        let mut may_wait = |wait| match deadline {
            Some(deadline) if deadline <= now => false,
            Some(deadline) if wait >= deadline - now => {
                is_delayed = is_delayed || circuit.refusals.lock().should_delay(now, wait);
                is_delayed
            }
            _ => true,
        };
        let ask_again =
            (denied.ask_again).filter(|_| denied.retry_after.is_some_and(&mut may_wait));
        let Some(ask_again) = ask_again else {
            circuit.count_refusal();
            return Err(denied.retry_after);
        };
        let wake = clock::within(deadline, ask_again);
        _ = timeout_at(wake, changed).await;
        // Any further time went by while the caller was not polling.
        attempt.waited += Instant::now().min(wake) - now;
        // Only once, or bad requests ahead of it could open the circuit before each of its turns.
        if circuit.summary().is_closed() && !std::mem::replace(&mut has_had_turn, true) {
            let (changed, now) = (circuit.changed.notified(), Instant::now());
            let turn = circuit.update(|machine| machine.release(attempt, now));
            if !turn.is_zero() {
                _ = timeout_at(now + turn, changed).await;
                attempt.waited += now.elapsed().min(turn);
            }
        }
    }
}

/// Tells the circuit when a call is refused or dropped.
struct Waiting<'a>(Option<&'a Circuit>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if let Some(circuit) = self.0 {
            circuit.update(|machine| machine.left(Instant::now()));
        }
    }
}
