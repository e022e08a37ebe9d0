use std::sync::Arc;

use http::request::Parts;
use http_body::Body;
use tokio::time::Instant;

use super::search::Sample;
use super::slots::{Size, Slots};
use crate::classify::Health;
use crate::error::{BoxError, ErrorKind, Fault};
use crate::grpc;
use crate::call::{self, Call, CallResult, WaitKind, cause_of, wait_in};
use crate::service::{Admission, Gate, is_held};
use crate::state::{Keyed, Line, Patience};
use crate::telemetry::Cause;

#[derive(Clone, Debug)]
pub(crate) struct Bulkhead {
    pub(super) size: Size,
    pub(crate) patience: Patience,
    pub(super) lines: Arc<Keyed<Line<Slots>>>,
}

/// A slot, which is given back on drop unless the response body has taken it over.
pub(crate) struct Permit {
    line: Option<Arc<Line<Slots>>>,
    round: Option<u64>,
}

#[derive(Clone)]
pub(crate) struct Claim(Arc<Line<Slots>>);

impl Permit {
    fn new(line: Arc<Line<Slots>>) -> Self {
        Self {
            round: line.read(Slots::round),
            line: Some(line),
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(line) = &self.line {
            line.update(Slots::release);
        }
    }
}

impl Gate for Bulkhead {
    type Permit = Permit;
    type Claim = Claim;

    fn try_admit(&self, call: &mut Call, _: &Parts) -> Result<Option<Permit>, Claim> {
        let make = || Line::new(Slots::new(self.size));
        let line = (self.lines.get_or_insert(call.dependency.id(), call.now, make)).into_owned();
        match line.try_pass(&(), call.now) {
            true => Ok(Some(Permit::new(line))),
            false => Err(Claim(line)),
        }
    }

    fn admit(&self, claim: &mut Claim) -> Admission<Permit> {
        let (Claim(line), patience) = (claim.clone(), self.patience);
        Box::pin(async move {
            let why = match wait_in(&line, &(), patience, WaitKind::Concurrency).await {
                Ok(()) => return Ok(Some(Permit::new(line))),
                Err(refusal) if refusal.queue_full => "the concurrency limit's queue is full",
                Err(_) => "no slot under the concurrency limit came free in the time allowed",
            };
            Err(call::with(|call| call.refuse(Fault::Overloaded(why), None)))
        })
    }

    /// An attempt that a gate above holds back leaves its slot to others.
    fn recheck(&self, _: &mut Call, permit: &mut Permit) -> Option<Claim> {
        permit.line.clone().filter(|_| is_held()).map(Claim)
    }

    fn settle<R>(&self, call: &mut Call, mut permit: Permit, result: &mut CallResult<R>)
    where
        R: Body<Error: Into<BoxError>> + 'static,
    {
        if let (Some(line), Some(round)) = (&permit.line, permit.round)
            && let Some(sample) = sample(call, result)
        {
            line.update(|slots| slots.record(round, sample));
        }
        if let Ok(response) = result
            && let Some(line) = permit.line.take_if(|_| !response.body().is_end_stream())
        {
            response.body_mut().watch(line, 0);
        }
    }
}

fn sample<R>(call: &Call, result: &CallResult<R>) -> Option<Sample> {
    match (call.verdict.health, cause_of(result)) {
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
