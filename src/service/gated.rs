//! The service and future that put any [`Gate`] in front of an attempt.

use std::cell::Cell;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use tokio::time::Instant;
use tower_service::Service;

use super::gate::{Admission, Gate};
use super::inner::{Next, always_ready};
use crate::call::{self, Attempts, CallResult, FinalCheck, Outgoing, Reached};
use crate::error::{Error, Fault};
use crate::state::shutdown;

thread_local! {
    static HELD: Cell<bool> = const { Cell::new(false) };
}

/// Whether a gate above has revoked the attempt's permit, and is polling only to say so. The
/// attempt must then leave any queue, release its other permits and return `Pending`.
#[inline]
pub(crate) fn is_held() -> bool {
    HELD.get()
}

/// Polls `attempt` once with [`is_held`] set.
fn hold<F: Future>(attempt: Option<Pin<&mut F>>, cx: &mut Context<'_>) {
    let was_held = HELD.replace(true);
    _ = attempt.map(|attempt| attempt.poll(cx));
    HELD.replace(was_held);
}

/// A service behind a gate, to which `P` points. Without one it only passes requests on.
#[derive(Clone)]
pub(crate) struct Gated<P, S> {
    pub(crate) gate: Option<P>,
    pub(crate) inner: S,
}

impl<P, S> Gated<P, S> {
    #[inline(always)]
    pub(crate) fn new(gate: Option<P>, inner: S) -> Self {
        Self { gate, inner }
    }
}

impl<P, G, S, B> Service<Outgoing<B>> for Gated<P, S>
where
    P: Deref<Target = G> + Clone,
    G: Gate,
    S: Next<B>,
{
    always_ready!(S::Body);
    type Future = GateFuture<P, G, S, B, S::Future>;

    #[inline(always)]
    fn call(&mut self, request: Outgoing<B>) -> Self::Future {
        let (mut admitted, mut attempts) = (None, Attempts::default());
        if let Some(gate) = &self.gate {
            let admission = call::with(|call| {
                attempts = call.attempts;
                gate.try_admit(call, &request.head)
            });
            match admission {
                Ok(permit) => admitted = permit.map(|permit| (gate.clone(), permit)),
                Err(claim) => {
                    let mut waiting = Waiting::new(gate.clone(), claim);
                    waiting.unsent = Some((self.inner.clone(), request));
                    return GateFuture {
                        attempt: None,
                        admitted: None,
                        waiting: Some(waiting),
                        progress: Progress::Unpolled,
                        attempts,
                    };
                }
            }
        }
        GateFuture {
            attempt: Some(self.inner.call(request)),
            admitted,
            waiting: None,
            progress: Progress::Unpolled,
            attempts,
        }
    }
}

#[pin_project]
pub(crate) struct GateFuture<P, G: Gate, S, B, F> {
    /// `None` until the first admission.
    #[pin]
    attempt: Option<F>,
    admitted: Option<(P, G::Permit)>,
    waiting: Option<Box<Waiting<P, G, S, B>>>,
    progress: Progress,
    /// The call's attempts before this one.
    attempts: Attempts,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Unpolled,
    Queued,
    Sent,
    /// The server refused its access token, and it waits for a new one.
    Resending,
}

struct Waiting<P, G: Gate, S, B> {
    gate: P,
    claim: G::Claim,
    admission: Option<Admission<G::Permit>>,
    unsent: Option<(S, Outgoing<B>)>,
}

impl<P, G: Gate, S, B> Waiting<P, G, S, B> {
    #[cold]
    fn new(gate: P, claim: G::Claim) -> Box<Self> {
        Box::new(Self {
            gate,
            claim,
            admission: None,
            unsent: None,
        })
    }
}

impl<P: Deref<Target = G>, G: Gate, S, B> Waiting<P, G, S, B> {
    /// After a shutdown, only an attempt that has not waited and need not is admitted.
    fn poll_admission(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<G::Permit>, Error>> {
        if self.admission.is_none() || !shutdown::has_begun() {
            let admission =
                (self.admission).get_or_insert_with(|| self.gate.admit(&mut self.claim));
            if let Poll::Ready(admission) = admission.as_mut().poll(cx) {
                return Poll::Ready(admission);
            }
        }
        ready!(shutdown::poll_begun());
        self.admission = None;
        Poll::Ready(Err(call::with(|call| {
            call.refuse(Fault::ShuttingDown, None)
        })))
    }
}

impl<P, G, S, B, F> GateFuture<P, G, S, B, F>
where
    P: Deref<Target = G>,
    G: Gate,
    S: Next<B, Future = F>,
    F: Future,
{
    /// Ready once the gate has admitted, or admitted again, an attempt that is still unsent.
    #[cold]
    fn poll_admitted(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let mut this = self.project();
        if let Some((gate, permit)) = this.admitted.as_mut()
            && let Some(claim) = call::with(|call| gate.recheck(call, permit))
            && let Some((gate, _)) = this.admitted.take()
        {
            if !gate.is_brief(&claim) {
                hold(this.attempt.as_mut().as_pin_mut(), cx);
            }
            *this.waiting = Some(Waiting::new(gate, claim));
        }
        let Some(waiting) = this.waiting.as_mut() else {
            return Poll::Ready(Ok(()));
        };
        if is_held() {
            waiting.admission = None;
            return Poll::Pending;
        }
        let Poll::Ready(admission) = waiting.poll_admission(cx) else {
            Reached::QUEUE.announce();
            return Poll::Pending;
        };
        // On a refusal, undo the count of an attempt that was only queued in a nested call.
        let permit =
            admission.inspect_err(|_| call::with(|call| call.attempts = *this.attempts))?;
        if let Some(waiting) = this.waiting.take() {
            let Waiting { gate, unsent, .. } = *waiting;
            *this.admitted = permit.map(|permit| (gate, permit));
            if let Some((mut inner, request)) = unsent {
                this.attempt.set(Some(inner.call(request)));
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<P, G, S, B, F> Future for GateFuture<P, G, S, B, F>
where
    P: Deref<Target = G>,
    G: Gate,
    S: Next<B, Future = F>,
    F: Future<Output = CallResult<S::Body>>,
{
    type Output = F::Output;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        loop {
            if self.waiting.is_some() || self.progress == Progress::Queued {
                ready!(self.as_mut().poll_admitted(cx))?;
            }
            let this = self.as_mut().project();
            let attempt = this.attempt.as_pin_mut().expect("the attempt was admitted");
            let earlier = Reached::listen();
            let mut polled = attempt.poll(cx);
            let reached = Reached::since(earlier);
            let Some((gate, permit)) = this.admitted else {
                return polled;
            };
            if reached.has(Reached::QUOTA)
                && polled.is_pending()
                && let Some(claim) = gate.suspend(permit)
            {
                *this.waiting = (this.admitted.take()).map(|(gate, _)| Waiting::new(gate, claim));
                *this.progress = Progress::Queued;
                return Poll::Pending;
            }
            if reached.has(Reached::TOKEN) && polled.is_pending() && !reached.is_only_queued() {
                *this.progress = Progress::Resending;
            } else if *this.progress != Progress::Sent {
                if polled.is_pending() && (is_held() || reached.is_only_queued()) {
                    *this.progress = Progress::Queued;
                    let is_due = || call::with(|call| call.final_check == FinalCheck::Due);
                    if G::MAKES_FINAL_CHECK && !is_held() && is_due() {
                        continue;
                    }
                    gate.queued(permit);
                    return Poll::Pending;
                }
                let was_queued = *this.progress != Progress::Unpolled;
                *this.progress = Progress::Sent;
                call::with(|call| {
                    let at = if was_queued { Instant::now() } else { call.now };
                    gate.sent(call, permit, at);
                });
            }
            let Poll::Ready(result) = &mut polled else {
                return Poll::Pending;
            };
            if let Some((gate, permit)) = this.admitted.take() {
                call::with(|call| gate.settle(call, permit, result));
            }
            return polled;
        }
    }
}
