use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;
use tower_service::Service;

use super::layer::IdempotencyKeyLayer;
use crate::call::{self, CallResult, Outgoing};
use crate::error::Fault;
use crate::service::{Next, always_ready};

/// Gives the request its key. With no layer it only passes requests on.
#[derive(Clone)]
pub(crate) struct KeyService<P, S> {
    pub(crate) keys: Option<P>,
    pub(crate) inner: S,
}

impl<P, S, B> Service<Outgoing<B>> for KeyService<P, S>
where
    P: Deref<Target = IdempotencyKeyLayer>,
    S: Next<B>,
{
    always_ready!(S::Body);
    type Future = KeyFuture<S::Future>;

    #[inline(always)]
    fn call(&mut self, mut request: Outgoing<B>) -> Self::Future {
        if let Some(keys) = &self.keys
            && let Err(fault) = call::with(|call| keys.prepare(call, &mut request.head))
        {
            return KeyFuture::Refused(fault);
        }
        KeyFuture::Sent(self.inner.call(request))
    }
}

#[pin_project(project = KeyProjection)]
pub(crate) enum KeyFuture<F> {
    Sent(#[pin] F),
    Refused(Fault),
}

impl<F: Future<Output = CallResult<R>>, R> Future for KeyFuture<F> {
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        match self.project() {
            KeyProjection::Sent(future) => future.poll(cx),
            KeyProjection::Refused(fault) => {
                Poll::Ready(Err(call::with(|call| call.refuse(*fault, None))))
            }
        }
    }
}
