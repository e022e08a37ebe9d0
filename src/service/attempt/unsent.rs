//! An attempt that waits for the inner service to be ready, or for a gate's final check.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::time::{Instant, Sleep, sleep_until};

use crate::call::{self, Call, FinalCheck, Outgoing, Reached};
use crate::clock;
use crate::error::{Error, Fault, Phase};
use crate::service::{Attempt, Inner, is_held};

pub(crate) struct Unsent<S, B> {
    pub(super) attempt: Attempt<S>,
    pub(super) request: Outgoing<B>,
    /// The limit on the wait for readiness.
    timer: Option<Pin<Box<Sleep>>>,
}

/// Whether the attempt must wait for a [`FinalCheck`]. If so, marks the check as due.
#[inline]
pub(super) fn awaits_final_check(call: &mut Call) -> bool {
    let is_due = call.queued && call.final_check != FinalCheck::None;
    call.final_check = match is_due {
        true => FinalCheck::Due,
        false => FinalCheck::None,
    };
    is_due
}

impl<S: Inner<B>, B> Unsent<S, B> {
    #[cold]
    pub(super) fn new(attempt: &mut Attempt<S>, request: Outgoing<B>) -> Box<Self> {
        // Take the instance that was polled, so that cancelling the call releases whatever its
        // `poll_ready` reserved.
        let fresh = attempt.clone();
        Box::new(Self {
            attempt: std::mem::replace(attempt, fresh),
            request,
            timer: None,
        })
    }

    pub(super) fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if is_held() {
            (self.attempt, self.timer) = (self.attempt.clone(), None);
            return Poll::Pending;
        }
        let polled = match call::with(awaits_final_check) {
            true => Poll::Pending,
            false => self.poll_service(cx),
        };
        match polled {
            Poll::Pending => Reached::QUEUE.announce(),
            Poll::Ready(_) => call::with(|call| call.now = Instant::now()),
        }
        polled
    }

    fn poll_service(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if let Poll::Ready(ready) = self.attempt.inner.poll_ready(cx) {
            return Poll::Ready(ready.map_err(|why| Error::wrapping(Fault::NotReady, why.into())));
        }
        let (now, deadline, limit) = call::with(|call| (call.now, call.deadline, call.limits));
        let timer = self.timer.get_or_insert_with(|| {
            let limit = clock::after(now, limit.attempt.get().unwrap_or(clock::FOREVER));
            Box::pin(sleep_until(clock::within(deadline, limit)))
        });
        timer.as_mut().poll(cx).map(|()| {
            let expired = deadline.is_some_and(|deadline| deadline <= Instant::now());
            Err(Error::new(match expired {
                true => Fault::Expired,
                false => Fault::timed_out(Phase::Ready),
            }))
        })
    }
}
