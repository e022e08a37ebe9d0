//! The inner service, and the wait for it to be ready.

use std::future::poll_fn;
use std::task::{Context, Poll};

use http::{Request, Response};
use tokio::time::{Instant, timeout_at};
use tower_service::Service;

use super::call::Call;
use super::context::queued;
use crate::clock;
use crate::error::{BoxError, Error, Fault, Phase};

/// A service that the layers can wrap. It need not be `'static`.
pub(crate) trait Inner<B>: Clone + Send {
    type Body: http_body::Body<Error: Into<BoxError>> + Send + 'static;
    type Error: Into<BoxError>;
    type Future: Future<Output = Result<Response<Self::Body>, Self::Error>> + Send;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>>;
    fn call(&mut self, request: Request<B>) -> Self::Future;
}

impl<S, B, R> Inner<B> for S
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Body = R;
    type Error = S::Error;
    type Future = S::Future;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Service::poll_ready(self, cx).map_err(Into::into)
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> S::Future {
        Service::call(self, request)
    }
}

#[inline]
pub(super) async fn become_ready<B, S: Inner<B>>(
    service: &mut S,
    call: &mut Call<'_>,
) -> Result<(), Error> {
    if call.deadline.is_some_and(|deadline| deadline <= call.now) {
        return Err(Error::new(Fault::Expired));
    }
    match poll_fn(|cx| Poll::Ready(service.poll_ready(cx))).await {
        Poll::Ready(ready) => ready.map_err(|error| Error::wrapping(Fault::NotReady, error)),
        Poll::Pending => Box::pin(queued(wait_until_ready(service, call))).await,
    }
}

async fn wait_until_ready<B, S: Inner<B>>(
    service: &mut S,
    call: &mut Call<'_>,
) -> Result<(), Error> {
    // If the wait is abandoned, this instance goes with it, and so does its claim on a permit.
    let fresh = service.clone();
    let mut waiting = std::mem::replace(service, fresh);
    let limit = call.limits.attempt.get().unwrap_or(clock::FOREVER);
    let limit = clock::within(call.deadline, clock::after(call.now, limit));
    let ready = timeout_at(limit, poll_fn(|cx| waiting.poll_ready(cx))).await;
    call.now = Instant::now();
    match ready {
        _ if call.deadline.is_some_and(|deadline| deadline <= call.now) => {
            Err(Error::new(Fault::Expired))
        }
        Err(_) => Err(Error::new(Fault::timed_out(Phase::Ready))),
        Ok(Err(error)) => Err(Error::wrapping(Fault::NotReady, error)),
        Ok(Ok(())) => {
            *service = waiting;
            Ok(())
        }
    }
}
