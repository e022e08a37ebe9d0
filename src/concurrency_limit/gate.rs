use std::sync::Arc;

use http::request::Parts;
use http_body::Body;
use tokio::time::Instant;

use super::search::Sample;
use super::slots::{Size, Slots};
use crate::call::{self, Call, CallResult, WaitKind, cause_of, time_answer, wait_in};
use crate::classify::Health;
use crate::error::{BoxError, ErrorKind, Fault};
use crate::grpc;
use crate::service::{Admission, Gate, is_held};
use crate::state::{Keyed, QueueLimits, WaitQueue};
use crate::telemetry::Cause;

/// The gate that limits the calls in flight.
#[derive(Clone, Debug)]
pub(crate) struct Bulkhead {
    pub(super) size: Size,
    pub(super) is_keyed: bool,
    pub(crate) limits: QueueLimits,
    pub(super) queues: Arc<Keyed<WaitQueue<Slots>>>,
}

impl Bulkhead {
    pub(crate) fn shares_slots_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.queues, &other.queues)
    }
}

/// A slot, which is given back on drop unless the response body has taken it over.
pub(crate) struct Permit {
    queue: Option<Arc<WaitQueue<Slots>>>,
    round: Option<u64>,
}

#[derive(Clone)]
pub(crate) struct Claim(Arc<WaitQueue<Slots>>);

impl Permit {
    fn new(queue: Arc<WaitQueue<Slots>>) -> Self {
        Self {
            round: queue.read(Slots::round),
            queue: Some(queue),
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(queue) = &self.queue {
            queue.update(Slots::release);
        }
    }
}

impl Gate for Bulkhead {
    type Permit = Permit;
    type Claim = Claim;

    fn try_admit(&self, call: &mut Call, _: &Parts) -> Result<Option<Permit>, Claim> {
        let make = || WaitQueue::new(Slots::new(self.size));
        let key = if self.is_keyed {
            call.dependency.id()
        } else {
            0
        };
        let key = call.context.queue_key(key);
        let queue = self.queues.get_or_insert(key, call.now, make).into_owned();
        match queue.try_pass(&(), call.now) {
            true => Ok(Some(Permit::new(queue))),
            false => Err(Claim(queue)),
        }
    }

    fn admit(&self, claim: &mut Claim) -> Admission<Permit> {
        let (Claim(queue), limits) = (claim.clone(), self.limits);
        Box::pin(async move {
            let why = match wait_in(&queue, &(), limits, WaitKind::Concurrency).await {
                Ok(()) => return Ok(Some(Permit::new(queue))),
                Err(refusal) if refusal.queue_full => "the concurrency limit's queue is full",
                Err(_) => "no slot under the concurrency limit came free in the time allowed",
            };
            Err(call::with(|call| call.refuse(Fault::Overloaded(why), None)))
        })
    }

    /// An attempt that a gate above holds back leaves its slot to others.
    fn recheck(&self, _: &mut Call, permit: &mut Permit) -> Option<Claim> {
        permit.queue.clone().filter(|_| is_held()).map(Claim)
    }

    fn suspend(&self, permit: &Permit) -> Option<Claim> {
        permit.queue.clone().map(Claim)
    }

    fn settle<R>(&self, call: &mut Call, mut permit: Permit, result: &mut CallResult<R>)
    where
        R: Body<Error: Into<BoxError>> + 'static,
    {
        if let (Some(queue), Some(round)) = (&permit.queue, permit.round)
            && let Some(sample) = sample(call, result)
        {
            queue.update(|slots| slots.record(round, sample));
        }
        if let Some(queue) = permit.queue.as_ref().filter(|_| call.queued) {
            time_answer(queue, call, result);
        }
        if let Ok(response) = result
            && let Some(queue) = permit.queue.take_if(|_| !response.body().is_end_stream())
        {
            response.body_mut().watch(queue, 0);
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
