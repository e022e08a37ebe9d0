//! Admits attempts through a circuit, and tells it how they ended.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http_body::Body;
use tokio::time::Instant;

use super::circuit::{Circuit, Circuits};
use super::machine::{Attempt, Sample, Ticket};
use super::routes::Source;
use super::rules::Rules;
use super::wait::wait;
use crate::call::{self, Call, CallResult, WaitKind};
use crate::classify::Health;
use crate::error::{BoxError, Error, Fault, Phase};
use crate::service::{Admission, Gate};
use crate::telemetry::EventKind;

#[derive(Clone, Debug)]
pub(crate) struct Breaker {
    pub(super) rules: Arc<Rules>,
    pub(super) circuits: Arc<Circuits>,
    /// Whether a good head waits for its body to end before it counts.
    pub(crate) judges_bodies: bool,
}

/// One attempt's permission to pass a circuit. Dropping it frees a probe's slot.
pub(crate) struct Permit {
    admitted: Option<(Arc<Circuit>, Ticket)>,
    /// When the attempt left the last queue below.
    sent: Option<Instant>,
    /// A call that its caller gives up on counts as slow after this long. It is not set on a
    /// server, whose clients could abuse it.
    slow_if_dropped: Option<Duration>,
}

#[derive(Clone)]
pub(crate) struct Claim {
    circuit: Arc<Circuit>,
    /// The attempt has been admitted before, so it is no new arrival.
    is_repeated: bool,
}

impl Breaker {
    pub(crate) fn counts_slow_calls(&self) -> bool {
        self.rules.slow_calls.is_some()
    }

    #[inline]
    fn slow_after(&self) -> Option<Duration> {
        self.rules.slow_calls.map(|(threshold, _)| threshold)
    }

    #[inline]
    pub(super) fn permit(&self, circuit: Arc<Circuit>, ticket: Ticket) -> Permit {
        Permit {
            admitted: Some((circuit, ticket)),
            sent: None,
            slow_if_dropped: self.slow_after().filter(|_| self.judges_bodies),
        }
    }

    async fn wait(self, claim: Claim) -> Result<Option<Permit>, Error> {
        let (mut attempt, is_retry) = call::with(|call| {
            let started = match call.context.is_retry {
                true => call.first_started,
                false => Instant::now(),
            };
            let attempt = Attempt {
                route: Some(Source::of(call)),
                started: can_wait(call).then_some(started),
                deadline: call.deadline,
                waited: call.context.waited.get(WaitKind::Circuit),
                arrival: None,
            };
            let is_retry = call.context.is_retry || claim.is_repeated;
            (attempt, is_retry)
        });
        let (circuit, waited_before) = (claim.circuit, attempt.waited);
        let admitted = wait(&circuit, &mut attempt, is_retry).await;
        let waited = attempt.waited - waited_before;
        call::with(|call| {
            let before = std::mem::replace(&mut call.now, Instant::now());
            call.context.waited.add(WaitKind::Circuit, waited);
            let ticket =
                admitted.map_err(|retry_after| call.refuse(Fault::CircuitOpen, retry_after))?;
            if !circuit.summary().is_closed() {
                call.context.probing = Arc::as_ptr(&circuit).addr();
            }
            let permit = self.permit(circuit, ticket);
            if !waited.is_zero() && !claim.is_repeated {
                let waited = call.now - before;
                call.emit(EventKind::Queued { waited });
            }
            Ok(Some(permit))
        })
    }
}

fn can_wait(call: &Call) -> bool {
    call.context.retried && !call.context.has_alternative
}

impl Gate for Breaker {
    type Permit = Permit;
    type Claim = Claim;

    #[inline]
    fn try_admit(&self, call: &mut Call, head: &Parts) -> Result<Option<Permit>, Claim> {
        call.read_credential(head);
        let circuit = (self.circuits)
            .of(&call.dependency, &self.rules, &call.observer, call.now)
            .into_owned();
        match circuit.try_pass() {
            Some(ticket) => Ok(Some(self.permit(circuit, ticket))),
            // With one layer value applied twice, the outer has admitted this probe and judges it.
            None if call.context.probing == Arc::as_ptr(&circuit).addr() => Ok(None),
            None => Err(Claim {
                circuit,
                is_repeated: false,
            }),
        }
    }

    fn admit(&self, claim: &mut Claim) -> Admission<Permit> {
        Box::pin(self.clone().wait(claim.clone()))
    }

    fn recheck(&self, call: &mut Call, permit: &mut Permit) -> Option<Claim> {
        let has_opened = |(circuit, ticket): &mut (Arc<Circuit>, _)| !circuit.still_admits(*ticket);
        let (circuit, ticket) = permit.admitted.take_if(has_opened)?;
        circuit.record(ticket, Sample::new(Health::Neutral, false));
        call.context.probing = 0;
        Some(Claim {
            circuit,
            is_repeated: true,
        })
    }

    fn queued(&self, permit: &Permit) {
        if let Some((circuit, ticket)) = &permit.admitted
            && !circuit.summary().is_closed()
        {
            circuit.update(|machine| machine.queued(*ticket));
        }
    }

    #[inline]
    fn sent(&self, _: &Call, permit: &mut Permit, at: Instant) {
        permit.sent = Some(at);
    }

    #[inline]
    fn settle<R>(&self, call: &mut Call, mut permit: Permit, result: &mut CallResult<R>)
    where
        R: Body<Error: Into<BoxError>> + 'static,
    {
        let Some((circuit, ticket)) = permit.admitted.take() else {
            return;
        };
        call.context.probing = 0;
        let health = call.verdict.health;
        let slow_after = match health {
            Health::Success | Health::Failure => self.slow_after(),
            Health::Throttled | Health::Neutral => permit.slow_if_dropped,
        };
        let mut sample = Sample::new(health, permit.took_over(slow_after));
        match (result, health) {
            (Ok(response), Health::Success) => {
                circuit.answered(ticket, || Source::of(call));
                if self.judges_bodies && !response.body().is_end_stream() {
                    let token = ticket.0 << 1 | u64::from(sample.slow);
                    return response.body_mut().watch(circuit, token);
                }
            }
            // One user's request may be what provoked this answer.
            (Ok(_), _) if call.proxied => {
                sample.route = (health == Health::Failure).then(|| Source::of(call));
                sample.health = Health::Neutral;
            }
            (result, Health::Failure) => {
                let error = result.as_ref().err();
                sample.broke = error.is_some_and(|error| error.fault() == Fault::Interrupted);
                // A retry has only what is left of the deadline, so its timeout shows no hang.
                let shows_hang = |phase| !(phase == Phase::Deadline && call.context.is_retry);
                let timed_out = error.and_then(Error::phase).is_some_and(shows_hang);
                let sent = permit.sent.unwrap_or(call.now);
                sample.failed_after = (!timed_out).then(|| sent.elapsed());
                sample.route = Some(Source::of(call));
                if call.context.is_retry {
                    sample.retries = (call.attempt_number() - 1).max(1);
                }
                sample.can_wait = can_wait(call);
            }
            _ => {}
        }
        call.context.failure_scope = circuit.record(ticket, sample);
    }
}

impl Permit {
    #[inline]
    fn took_over(&self, limit: Option<Duration>) -> bool {
        (limit.zip(self.sent)).is_some_and(|(limit, sent)| sent.elapsed() > limit)
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        if let Some((circuit, ticket)) = &self.admitted {
            let slow = self.took_over(self.slow_if_dropped);
            circuit.record(*ticket, Sample::new(Health::Neutral, slow));
        }
    }
}
