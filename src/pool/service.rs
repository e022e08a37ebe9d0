//! The pool as a Tower service. Each request is a call of its own inside the stack's attempt.

use futures_util::future::BoxFuture;
use http::Request;
use tower_service::Service;

use super::dispatch::dispatch;
use super::handle::Pool;
use crate::body::{Body, ReplayBody};
use crate::call::{self, Call, CallResult, Limits, Outgoing, Reached};
use crate::service::{always_ready, begin, boxed_future, send};

impl<A: ReplayBody<Sent = B>, B: Send + 'static> Service<Request<A>> for Pool<B> {
    always_ready!(Body);
    type Future = ResponseFuture;

    fn call(&mut self, request: Request<A>) -> ResponseFuture {
        let (mut inner, request) = (
            Dispatch(self.clone()),
            Outgoing::new(request, A::into_replay),
        );
        ResponseFuture(Box::pin(async move {
            let mut own = begin(None, inner.0.members.service, &request.head);
            call::try_with(|above| above.map(|above| take_over(own.get(), above)));
            send(own, request, &mut inner).await
        }))
    }
}

/// Copies the classifiers and time limits of the call above. The pool enforces the limits itself,
/// so that a timeout is charged to one member and excludes the wait for quota.
fn take_over(call: &mut Call, above: &mut Call) {
    call.repeatable |= call.context.repeatable_above;
    // One member's delay does not hold a hedge back from the others.
    call.not_before = None;
    call.classifier.clone_from(&above.classifier);
    call.observer = above.observer.clone();
    (call.proxied, call.replay_cap, call.first_started) =
        (above.proxied, above.replay_cap, above.first_started);
    if above.limits != Limits::NONE {
        (call.limits, above.defers_limits) = (above.limits, true);
        call.enforces.add(Reached::LIMITS);
    }
}

struct Dispatch<B>(Pool<B>);

impl<B> Clone for Dispatch<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: Send + 'static> Service<Outgoing<B>> for Dispatch<B> {
    always_ready!(Body);
    type Future = BoxFuture<'static, CallResult<Body>>;

    fn call(&mut self, request: Outgoing<B>) -> Self::Future {
        Box::pin(dispatch(self.0.clone(), request))
    }
}

boxed_future! {
    /// The future of a [`Pool`]. No member is picked until it is polled.
    ResponseFuture of Body
}
