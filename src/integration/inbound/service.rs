use std::convert::Infallible;
use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use super::answer;
use super::blame::Blame;
use super::layer::{InboundLayer, Settings};
use crate::body::{ReplayBody, ResponseBody, Upload};
use crate::call::{Call, Limits, Outgoing, OwnedCall, Watch};
use crate::clock;
use crate::dependency::ServiceId;
use crate::error::BoxError;
use crate::policy::Deadline;
use crate::service::{Attempt, CloneService, Gated, Inner, send};

/// The service made by [`InboundLayer`]. It is always ready, and never fails.
#[derive(Clone)]
pub struct Inbound<S> {
    layer: InboundLayer,
    inner: S,
}

impl<S: CloneService + Send> Layer<S> for InboundLayer {
    type Service = Inbound<S>;

    fn layer(&self, inner: S) -> Inbound<S> {
        Inbound {
            layer: self.clone(),
            inner,
        }
    }
}

impl<S, B, R> Service<Request<B>> for Inbound<S>
where
    B: ReplayBody,
    B::Sent: ReplayBody<Sent = B::Sent>,
    S: Service<Request<B::Sent>, Response = Response<R>> + CloneService + Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Response = Response<ResponseBody<R>>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let Self { layer, inner } = self.clone();
        let (head, body) = request.into_parts();
        // The upload is tracked twice: here for `Blame`, and by the attempt for its timeouts.
        let (body, upload) = body.into_replay().send();
        let request = Outgoing::from_parts(head, body.into_replay());
        Box::pin(async move { Ok(serve(&layer.0, request, upload, inner).await) })
    }
}

impl<S> fmt::Debug for Inbound<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbound")
            .field("layer", &self.layer)
            .finish_non_exhaustive()
    }
}

fn serve<B: Send + 'static, S: Inner<B>>(
    settings: &Settings,
    mut request: Outgoing<B>,
    upload: Option<Upload>,
    inner: S,
) -> impl Future<Output = Response<ResponseBody<S::Body>>> + Send {
    // It inherits nothing, since a client in the same process is still another party.
    let shared = Some(&settings.shared);
    let mut owned = OwnedCall::new(|| Call::new(shared, ServiceId::UNUSED, &request.head));
    let call = owned.get();
    call.watch = Watch::Nothing;
    call.timer.start(&call.dependency, call.started);
    let (grpc, clients_deadline) = (call.request.grpc, call.deadline);
    let grpc = answer::grpc_content_type(&request.head, grpc);
    set_limits(settings, call, &mut request.head);
    let breaker = settings.breaker.as_ref().map(|layer| &layer.breaker);
    let slots = (settings.concurrency_limit.as_ref()).map(|layer| &layer.bulkhead);
    // Only the rates that the user set: pacing would let a handler's 429 slow every client.
    let rates = settings.rate_limit.as_ref().map(|layer| &layer.rate);
    let blame = Arc::new(Blame {
        upload,
        clients_deadline: clients_deadline.filter(|_| clients_deadline == call.deadline),
        answers_are_timed: slots.is_some()
            || breaker.is_some_and(|breaker| breaker.counts_slow_calls()),
    });
    // Innermost first.
    let inner = Gated::new(Some(blame), Attempt::new(inner));
    let inner = Gated::new(slots, inner);
    let inner = Gated::new(rates, inner);
    let mut future = Box::pin(send(owned, request, &mut Gated::new(breaker, inner)));
    poll_fn(move |cx| {
        future.as_mut().poll(cx).map(|result| match result {
            Ok(response) => response,
            // The error's kind does not show whether the handler ran: it may have returned the
            // refusal of its own outbound call.
            Err(error) if future.as_mut().was_sent() => answer::failure(&error, grpc.as_ref()),
            Err(error) => answer::refusal(&error, grpc.as_ref()),
        })
    })
}

fn set_limits(settings: &Settings, call: &mut Call, head: &mut Parts) {
    let policy = head.extensions.get();
    if let Some(timeout) = &settings.timeout {
        timeout.prepare(call, policy);
        // Any client can claim to speak gRPC, so that must not lift the limits on its request.
        if call.request.grpc && policy.is_none() {
            call.limits = Limits {
                idle: call.limits.idle,
                ..timeout.limits
            };
        }
    }
    let own = settings
        .deadline
        .map(|limit| clock::after(call.started, limit));
    call.deadline = clock::earliest(call.deadline, own);
    call.context.deadline_is_policy |= call.deadline == own;
    if let Some(deadline) = call.deadline {
        head.extensions.insert(Deadline::at(deadline));
    }
}
