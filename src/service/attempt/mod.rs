//! The innermost service of every layer: one timed, classified attempt on the user's service.

mod exchange;
mod parts;
mod redirect;
mod timer;
mod unsent;
mod wakes;

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use pin_project::pin_project;
use tower_service::Service;

use self::exchange::{Answer, Exchange, failed};
pub(crate) use self::parts::{WatchedParts, note_unmarked_call};
#[cfg(feature = "reqwest")]
pub(crate) use self::redirect::RedirectDetector;
use self::unsent::{Unsent, awaits_final_check};
use super::gated::is_held;
use super::inner::{Inner, always_ready};
use super::join::{Offer, Position};
use crate::body::ResponseBody;
use crate::call::{self, CallResult, Outgoing, Recycled};
use crate::error::{BoxError, Error, Fault};

#[derive(Clone)]
pub(crate) struct Attempt<S> {
    pub(crate) inner: S,
    offer: Option<Offer>,
    /// Whether to watch the request for a redirect.
    watches: bool,
}

impl<S> Attempt<S> {
    pub(crate) fn new(inner: S) -> Self {
        Self {
            inner,
            offer: None,
            watches: true,
        }
    }

    /// For a service that watches the request itself, and reports a redirect in its result.
    #[cfg(feature = "reqwest")]
    pub(crate) fn unwatched(inner: S) -> Self {
        Self {
            watches: false,
            ..Self::new(inner)
        }
    }

    /// If `inner` is a layer of this crate that belongs below `position`, it shares the call and
    /// makes the attempt instead.
    pub(crate) fn joining(inner: S, position: Option<Position>) -> Self
    where
        S: 'static,
    {
        let offer = position.map(Offer::to::<S>);
        Self {
            offer,
            ..Self::new(inner)
        }
    }
}

impl<S: Inner<B>, B> Service<Outgoing<B>> for Attempt<S> {
    always_ready!(S::Body);
    type Future = AttemptFuture<S, B, S::Future, S::Body>;

    #[inline(always)]
    fn call(&mut self, request: Outgoing<B>) -> Self::Future {
        // A service that is not ready is polled again with the task's waker, in the future.
        let mut cx = Context::from_waker(Waker::noop());
        let (ready, joined) = Offer::make(self.offer, || self.inner.poll_ready(&mut cx));
        if joined {
            return AttemptFuture::Joined(self.inner.call(request.hand_over()));
        }
        match ready {
            Poll::Ready(Ok(())) if !call::with(awaits_final_check) => {
                AttemptFuture::send(self, request)
            }
            Poll::Ready(Err(error)) => {
                AttemptFuture::Failed(Some(failed(Error::wrapping(Fault::NotReady, error.into()))))
            }
            _ => AttemptFuture::Unsent(Some(Unsent::new(self, request))),
        }
    }
}

#[pin_project(project = AttemptProjection)]
pub(crate) enum AttemptFuture<S, B, F, R> {
    /// A layer below makes the attempt, in the same call.
    Joined(#[pin] F),
    Unsent(Option<Box<Unsent<S, B>>>),
    Sent(#[pin] F, Recycled<Exchange>),
    /// A classifier is reading the start of the response body.
    Classifying(BoxFuture<'static, CallResult<R>>),
    Failed(Option<Error>),
}

impl<S: Inner<B, Future = F, Body = R>, B, F, R> AttemptFuture<S, B, F, R> {
    #[inline(never)]
    fn send(attempt: &mut Attempt<S>, request: Outgoing<B>) -> Self {
        let Outgoing { mut head, body } = request;
        let Attempt {
            inner: service,
            watches,
            ..
        } = attempt;
        match call::with(|call| {
            Ok((
                Exchange::begin(call, &mut head, *watches)?,
                call.send_body(body),
            ))
        }) {
            Ok((exchange, body)) => {
                let future =
                    exchange.run(|| service.call(Request::from_parts(head.into_inner(), body)));
                Self::Sent(future, exchange)
            }
            Err(error) => Self::Failed(Some(error)),
        }
    }
}

impl<S, B, F, R, E> AttemptFuture<S, B, F, R>
where
    S: Inner<B, Future = F, Body = R>,
    F: Future<Output = Result<Response<R>, E>>,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    E: Into<BoxError>,
{
    #[inline(never)]
    fn poll_own(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<CallResult<R>> {
        const DONE: &str = "polled after completion";
        loop {
            let next = match self.as_mut().project() {
                AttemptProjection::Sent(..) if is_held() => return Poll::Pending,
                AttemptProjection::Sent(future, exchange) => {
                    match ready!(exchange.poll(future, cx)) {
                        Answer::Classified(result) => {
                            // The result frees the attempt's slot, so drop the client's future
                            // first: after a timeout it still has its connection.
                            self.set(Self::Failed(None));
                            return Poll::Ready(result);
                        }
                        Answer::NeedsBody(classifying) => Self::Classifying(classifying),
                    }
                }
                AttemptProjection::Unsent(unsent) => {
                    match ready!(unsent.as_mut().expect(DONE).poll_ready(cx)) {
                        Ok(()) => {
                            let mut unsent = unsent.take().expect(DONE);
                            Self::send(&mut unsent.attempt, unsent.request)
                        }
                        Err(error) => Self::Failed(Some(failed(error))),
                    }
                }
                AttemptProjection::Classifying(future) => return future.as_mut().poll(cx),
                AttemptProjection::Failed(error) => {
                    return Poll::Ready(Err(error.take().expect(DONE)));
                }
                AttemptProjection::Joined(_) => unreachable!("the attempt is the layer's own"),
            };
            self.set(next);
        }
    }
}

impl<S, B, F, R, E> Future for AttemptFuture<S, B, F, R>
where
    S: Inner<B, Future = F, Body = R>,
    F: Future<Output = Result<Response<R>, E>>,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    E: Into<BoxError>,
{
    type Output = CallResult<R>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<CallResult<R>> {
        let AttemptProjection::Joined(future) = self.as_mut().project() else {
            return self.poll_own(cx);
        };
        let response = ready!(future.poll(cx)).map_err(|error| Error::from(error.into()))?;
        let state = call::try_with(|call| call.map_or(Recycled::NONE, |it| it.body_state.take()));
        Poll::Ready(Ok(response.map(|body| ResponseBody::new(body, state))))
    }
}
