use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use super::answer;
use super::blame::Blame;
use super::layer::{InboundLayer, Settings};
use crate::body::{ReplayBody, ResponseBody, Upload};
use crate::dependency::ServiceId;
use crate::error::BoxError;
use crate::pipeline::{
    Call, CloneService, Inner, Limits, Next, Outbound, Outcome, Pipeline, Shared, Then, Upstream,
    Watch,
};
use crate::policy::Deadline;
use crate::{clock, grpc};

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
        let Self { layer, mut inner } = self.clone();
        let grpc = grpc::is_grpc(request.headers());
        let (head, body) = request.into_parts();
        // Watched once here to see who is to blame, and once more by the attempt for its timer.
        let (body, upload) = body.into_replay().send();
        let mut request = Outbound::new(Request::from_parts(head, body.into_replay()));
        Box::pin(async move {
            let arrival = Arrival {
                settings: layer.0,
                upload,
            };
            let result = arrival
                .execute(ServiceId::UNUSED, &mut request, &mut inner)
                .await;
            // The error cannot tell: the handler may have passed on a refusal of its own call.
            Ok(result.unwrap_or_else(|error| {
                if request.is_unsent() {
                    answer::refusal(&error, grpc)
                } else {
                    answer::failure(&error, grpc)
                }
            }))
        })
    }
}

impl<S> fmt::Debug for Inbound<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbound")
            .field("layer", &self.layer)
            .finish_non_exhaustive()
    }
}

/// The adapter's pipeline for one request.
struct Arrival {
    settings: Arc<Settings>,
    upload: Option<Upload>,
}

impl Pipeline for Arrival {
    fn shared(&self) -> &Shared {
        &self.settings.shared
    }

    async fn serve<B: Send + 'static, S: Inner<B>>(
        &self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
        inner: &mut S,
    ) -> Outcome<S::Body> {
        let settings = &*self.settings;
        // A client in the same process is still another party.
        (call.watch, call.context) = (Watch::Nothing, Default::default());
        let clients_deadline = call.deadline;
        set_limits(settings, call, request);
        let breaker = settings.breaker.as_ref().map(|layer| &layer.breaker);
        let slots = settings
            .concurrency_limit
            .as_ref()
            .map(|layer| &layer.bulkhead);
        let blame = Blame {
            upload: self.upload.clone(),
            clients_deadline: clients_deadline.filter(|_| clients_deadline == call.deadline),
            answers_are_timed: slots.is_some()
                || breaker.is_some_and(|breaker| breaker.counts_slow_calls()),
        };
        // Only the rates that the user set: pacing would let a handler's 429 slow every client.
        let rates = settings.rate_limit.as_ref().map(|layer| &layer.ceiling);
        // Innermost first.
        let next = Upstream::new(inner, &settings.shared.classifier);
        let next = Then(&blame, next);
        let next = Then(&slots, next);
        let next = Then(&rates, next);
        Then(&breaker, next).send(call, request).await
    }
}

fn set_limits<B>(settings: &Settings, call: &mut Call<'_>, request: &mut Outbound<B>) {
    if let Some(timeout) = &settings.timeout {
        timeout.prepare(call, request.policy());
        // Any client can claim to speak gRPC, so that must not lift the limits on its request.
        if call.asked.grpc && request.policy().is_none() {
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
        request.head_mut().extensions.insert(Deadline::at(deadline));
    }
}
