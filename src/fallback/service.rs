//! Calls the primary service, and turns to the alternatives if it is unavailable.

use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use pin_project::pin_project;
use tower_service::Service;

use super::alternatives::{Alternatives, is_unavailable};
use crate::call::{self, Call, CallResult, Outcome, Outgoing, RequestCopy, Watch};
use crate::error::BoxError;
use crate::service::{Next, always_ready};

/// With no alternatives it only passes requests on.
#[derive(Clone)]
pub(crate) struct FallbackService<P, S> {
    pub(crate) alternatives: Option<P>,
    pub(crate) inner: S,
}

impl<P, S, B> Service<Outgoing<B>> for FallbackService<P, S>
where
    P: Deref<Target = Alternatives> + Clone,
    S: Next<B>,
    B: Send + 'static,
{
    always_ready!(S::Body);
    type Future = FallbackFuture<P, B, S::Future, S::Body>;

    #[inline(always)]
    fn call(&mut self, request: Outgoing<B>) -> Self::Future {
        let standby = (self.alternatives.clone())
            .map(|alternatives| call::with(|call| Standby::new(alternatives, call, &request)));
        FallbackFuture::Primary(self.inner.call(request), standby)
    }
}

#[pin_project(project = FallbackProjection)]
pub(crate) enum FallbackFuture<P, B, F, R> {
    Primary(#[pin] F, Option<Box<Standby<P, B>>>),
    Alternatives(BoxFuture<'static, CallResult<R>>),
}

/// What is kept in case the primary fails.
pub(crate) struct Standby<P, B> {
    alternatives: P,
    copy: Option<RequestCopy<B>>,
    /// The context before the primary added to it.
    context: call::Context,
}

impl<P: Deref<Target = Alternatives>, B: Send + 'static> Standby<P, B> {
    #[inline(never)]
    fn new(alternatives: P, call: &mut Call, request: &Outgoing<B>) -> Box<Self> {
        let mut copy = None;
        if !alternatives.services.is_empty() {
            // A key does not make a write safe to send elsewhere.
            if !call.repeatable {
                call.watch = Watch::Everything;
            }
            copy = RequestCopy::of(call, request, call.replay_cap);
        }
        let context = call.context;
        call.context.has_alternative |= copy.is_some() || alternatives.respond.is_some();
        Box::new(Self {
            alternatives,
            copy,
            context,
        })
    }

    /// `Ok` with the primary's result if it is final, or `Err` with the future that tries the
    /// alternatives.
    #[inline(never)]
    fn judge<R>(
        self,
        call: &mut Call,
        result: CallResult<R>,
    ) -> Result<CallResult<R>, BoxFuture<'static, CallResult<R>>>
    where
        R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        // Forget the primary's waits and failure scope, which do not apply to the alternatives.
        call.context = self.context;
        let outcome = Outcome::new(call, result);
        // In a proxy the refused credential is the client's own, so the refusal goes back to that
        // client.
        let is_users = call.proxied && outcome.verdict.refuses_credential();
        match is_unavailable(&outcome) && !is_users {
            false => Ok(outcome.result),
            true => Err(Box::pin(
                Alternatives::clone(&self.alternatives).replace(self.copy, outcome),
            )),
        }
    }
}

impl<P, B, F, R> Future for FallbackFuture<P, B, F, R>
where
    P: Deref<Target = Alternatives>,
    B: Send + 'static,
    F: Future<Output = CallResult<R>>,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Output = CallResult<R>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<CallResult<R>> {
        loop {
            let (primary, standby) = match self.as_mut().project() {
                FallbackProjection::Primary(primary, standby) => (primary, standby),
                FallbackProjection::Alternatives(future) => return future.as_mut().poll(cx),
            };
            let result = ready!(primary.poll(cx));
            let Some(standby) = standby.take() else {
                return Poll::Ready(result);
            };
            match call::with(|call| standby.judge(call, result)) {
                Ok(result) => return Poll::Ready(result),
                Err(alternatives) => self.set(Self::Alternatives(alternatives)),
            }
        }
    }
}
