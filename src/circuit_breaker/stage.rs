use std::pin::pin;
use std::sync::Arc;

use http_body::Body;

use super::circuit::{Circuit, Circuits};
use super::machine::{Sample, Ticket};
use super::permit::Permit;
use super::rules::Rules;
use crate::classify::Health;
use crate::error::{BoxError, Fault};
use crate::pipeline::{Call, Next, Outbound, Outcome, Queue, Stage};
use crate::telemetry::EventKind;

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
        let mut permit = Permit {
            circuit: &circuit,
            ticket: circuit.try_pass(),
            slow_after: self.rules.slow_calls.map(|(threshold, _)| threshold),
            trusts_caller: self.judges_bodies,
            sent: None,
            can_wait: call.context.retried && !call.context.has_alternative,
            is_retry: call.context.is_retry,
            wait_left: (self.rules.max_wait)
                .saturating_sub(call.context.waited.get(Queue::Circuit)),
            deadline: call.deadline,
        };
        let address = Arc::as_ptr(&circuit).addr();
        // With one layer value applied twice, the outer one has admitted this probe and judges it.
        let judged_above = call.context.probing == address;
        let (wait_allowed, tally) = (permit.wait_left, call.tally);
        let mut result = Ok(());
        if permit.ticket.is_none() && !judged_above {
            result = Box::pin(permit.acquire(Some(call.route()))).await;
            let waited = call.now.elapsed();
            if result.is_ok() && permit.wait_left < wait_allowed {
                call.emit(EventKind::Queued { waited });
            }
            call.now += waited;
            call.context.probing = if circuit.summary().is_closed() {
                0
            } else {
                address
            };
        }
        let result = match result {
            Ok(()) => permit.guard(call.now, pin!(next.send(call, request))).await,
            Err(retry_after) => Err(retry_after),
        };
        if !judged_above {
            call.context.probing = 0;
        }
        if permit.wait_left < wait_allowed {
            (call.context.waited).add(Queue::Circuit, wait_allowed - permit.wait_left);
        }
        match result {
            Ok(mut outcome) => {
                if let Some(ticket) = permit.ticket.take() {
                    self.judge(call, &circuit, ticket, &permit, &mut outcome);
                }
                outcome
            }
            Err(retry_after) => {
                call.tally = tally;
                call.refuse(Fault::CircuitOpen, retry_after)
            }
        }
    }
}

impl Breaker {
    #[inline]
    fn judge<R: Body<Error: Into<BoxError>>>(
        &self,
        call: &mut Call<'_>,
        circuit: &Arc<Circuit>,
        ticket: Ticket,
        permit: &Permit<'_>,
        outcome: &mut Outcome<R>,
    ) {
        let mut sample = Sample::new(
            outcome.verdict.health,
            permit.is_slow(outcome.verdict.health),
        );
        match (&mut outcome.result, sample.health) {
            (Ok(response), Health::Success) => {
                circuit.answered(ticket, || call.route());
                if self.judges_bodies && !response.body().is_end_stream() {
                    let token = ticket.0 << 1 | u64::from(sample.slow);
                    return response.body_mut().watch(circuit.clone(), token);
                }
            }
            // One user's request may be what provoked this answer.
            (Ok(_), _) if call.proxied => sample.health = Health::Neutral,
            (result, Health::Failure) => {
                let error = result.as_ref().err();
                sample.broke = error.is_some_and(|error| error.fault() == Fault::Interrupted);
                let timed_out = error.is_some_and(|error| error.phase().is_some());
                let sent = permit.sent.unwrap_or(call.now);
                sample.failed_after = (!timed_out).then(|| sent.elapsed());
                sample.route = Some(call.route());
            }
            _ => {}
        }
        call.context.failure_scope = circuit.record(ticket, sample);
    }
}
