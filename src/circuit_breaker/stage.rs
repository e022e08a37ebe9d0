use std::sync::Arc;

use http_body::Body;

use super::circuit::{Circuit, Circuits};
use super::machine::Ticket;
use super::rules::Rules;
use crate::classify::Health;
use crate::error::Fault;
use crate::pipeline::{Call, Next, Outbound, Outcome, Stage};

#[derive(Clone, Debug)]
pub(crate) struct Breaker {
    pub(super) rules: Arc<Rules>,
    pub(super) circuits: Arc<Circuits>,
    /// Whether a good head waits for its body to end before it counts.
    pub(crate) judges_bodies: bool,
}

impl Breaker {
    pub(crate) fn counts_slow_calls(&self) -> bool {
        self.rules.slow_calls.is_some()
    }
}

impl Stage for Breaker {
    #[inline]
    async fn run<B: Send + 'static, N: Next<B>>(
        &self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
        next: &mut N,
    ) -> Outcome<N::Body> {
        let circuit = self
            .circuits
            .of(&call.dependency, &self.rules, call.observer, call.now);
        let mut admitted = match circuit.admit(call.now) {
            Ok(ticket) => Admitted {
                circuit: &circuit,
                ticket: Some(ticket),
            },
            Err(retry_after) => return call.refuse(Fault::CircuitOpen, retry_after),
        };
        let mut outcome = next.send(call, request).await;
        if let Some(ticket) = admitted.ticket.take() {
            let slow = self.rules.slow_calls.is_some_and(|(limit, _)| {
                outcome.sent_from_below().unwrap_or(call.now).elapsed() > limit
            });
            match &mut outcome.result {
                Ok(response)
                    if outcome.verdict.health == Health::Success
                        && self.judges_bodies
                        && !response.body().is_end_stream() =>
                {
                    response.body_mut().watch(
                        Arc::<Circuit>::clone(&circuit),
                        circuit.await_body(ticket, slow),
                    );
                }
                Ok(_) => circuit.record(ticket, outcome.verdict.health, slow),
                Err(error) => circuit.record_error(ticket, error, outcome.verdict.health, slow),
            }
        }
        outcome
    }
}

/// Frees a probe's slot if the call is dropped or panics.
struct Admitted<'a> {
    circuit: &'a Circuit,
    ticket: Option<Ticket>,
}

impl Drop for Admitted<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.circuit.record(ticket, Health::Neutral, false);
        }
    }
}
