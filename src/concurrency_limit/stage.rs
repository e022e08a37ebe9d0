use std::sync::Arc;

use http_body::Body;
use tokio::time::Instant;

use super::search::Sample;
use super::slots::{Size, Slots};
use crate::classify::Health;
use crate::error::{ErrorKind, Fault};
use crate::grpc;
use crate::pipeline::{Call, Next, Outbound, Outcome, Queue, Stage};
use crate::state::{Keyed, Line, Patience};
use crate::telemetry::Cause;

#[derive(Clone, Debug)]
pub(crate) struct Bulkhead {
    pub(super) size: Size,
    pub(crate) patience: Patience,
    pub(super) lines: Arc<Keyed<Line<Slots>>>,
}

impl Stage for Bulkhead {
    async fn run<B: Send + 'static, N: Next<B>>(
        &self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
        next: &mut N,
    ) -> Outcome<N::Body> {
        let line = self
            .lines
            .get_or_insert(call.dependency.id(), call.now, || {
                Line::new(Slots::new(self.size))
            });
        if let Err(refusal) = call
            .queue(&line, &(), &self.patience, Queue::Concurrency)
            .await
        {
            let why = if refusal.queue_full {
                "the concurrency limit's queue is full"
            } else {
                "no slot under the concurrency limit came free in the time allowed"
            };
            return call.refuse(Fault::Overloaded(why), None);
        }
        let mut slot = Slot(Some(&line));
        let round = line.read(Slots::round);
        let mut outcome = next.send(call, request).await;
        if let Some((round, sample)) =
            round.and_then(|round| Some((round, sample(call, &outcome)?)))
        {
            line.update(|slots| slots.record(round, sample));
        }
        if let Ok(response) = &mut outcome.result
            && !response.body().is_end_stream()
        {
            slot.0 = None;
            response
                .body_mut()
                .watch(Arc::<Line<Slots>>::clone(&line), 0);
        }
        outcome
    }
}

fn sample<R>(call: &Call<'_>, outcome: &Outcome<R>) -> Option<Sample> {
    match (outcome.verdict.health, outcome.cause()) {
        (Health::Success, _) => Some(Sample::Answered(Instant::now() - call.now)),
        (Health::Throttled, _) => Some(Sample::Overloaded),
        (
            Health::Failure,
            Cause::Error(ErrorKind::Timeout)
            | Cause::Grpc(grpc::UNAVAILABLE | grpc::DEADLINE_EXCEEDED),
        ) => Some(Sample::Overloaded),
        (Health::Failure, Cause::Status(status)) if matches!(status.as_u16(), 503 | 504 | 529) => {
            Some(Sample::Overloaded)
        }
        _ => None,
    }
}

/// Gives the slot back, unless the response body has taken it over.
struct Slot<'a>(Option<&'a Line<Slots>>);

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        if let Some(line) = self.0 {
            line.update(Slots::release);
        }
    }
}
