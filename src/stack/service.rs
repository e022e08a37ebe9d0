//! The order of the stack.

use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use super::layer::ResilienceLayer;
use super::route_limits::RouteGated;
use crate::body::{ReplayBody, ResponseBody};
use crate::call::{CallResult, Outgoing, Resumption};
use crate::dependency::ServiceId;
use crate::error::{BoxError, Error};
use crate::fallback::FallbackService;
use crate::hedge::HedgeService;
use crate::idempotency::KeyService;
use crate::retry::{Resend, resend};
use crate::service::{Attempt, CloneService, Gated, Inner, accessors, begin, boxed_future, send};
use crate::timeout::TimeoutService;

impl ResilienceLayer {
    /// Makes one call on a service that may be borrowed.
    ///
    /// The services are composed for each call, since its dependency may have settings of its own.
    /// They only borrow their state, so that costs next to nothing.
    ///
    /// `resend` is given the inner service if a download may have to be resumed after the call.
    #[inline(always)]
    pub(crate) fn serve<B: Send + 'static, S: Inner<B>>(
        &self,
        service: ServiceId,
        request: Outgoing<B>,
        inner: Attempt<S>,
        resend: impl Fn(&S) -> Option<Resend<B>> + Clone + Send,
    ) -> impl Future<Output = CallResult<S::Body>> + Send {
        let mut owned = begin(Some(&self.shared), service, &request.head);
        let call = owned.get();
        let layer = self.settings_for(call, &request.head);
        (call.proxied, call.replay_cap) = (layer.proxies, layer.retry.policy.replay_cap);

        // Innermost first.
        let inner = Gated::new(Some(&layer.rate_limit.rate), inner);
        let inner = Gated::new(layer.bulkhead.as_ref(), inner);
        let gates = layer.route_gates.as_ref();
        let inner = RouteGated { gates, inner };
        let inner = Gated::new(Some(&layer.rate_limit.quota), inner);
        let inner = Gated::new(Some(&layer.breaker.breaker), inner);
        let hedger = layer.hedger.as_ref();
        let inner = HedgeService { hedger, inner };
        let inner = layer.retry.compose_borrowed(inner, move |hedge| {
            let attempt: &Attempt<S> = &hedge.inner.inner.inner.inner.inner.inner;
            resend(&attempt.inner)
        });
        // A resumed download never fails over, since its `If-Range` is valid only at the first
        // service.
        let alternatives = (layer.alternatives.as_ref())
            .filter(|_| Resumption::of(&request.head.extensions).is_none());
        let inner = FallbackService {
            alternatives,
            inner,
        };
        let keys = layer.keys.as_ref();
        let inner = KeyService { keys, inner };
        let timeout = &layer.timeout;
        (self.shutdown).watch(send(owned, request, &mut TimeoutService { timeout, inner }))
    }
}

/// The service made by [`ResilienceLayer`].
///
/// It is always ready: each call readies its own clone of the inner service, and waits or is
/// refused inside its future.
#[derive(Clone)]
pub struct Resilience<S> {
    layer: Arc<ResilienceLayer>,
    service: ServiceId,
    inner: S,
}

accessors!(Resilience, inner);

// Repeating the bounds here gives a clear error at `layer()`, not an obscure one at `oneshot`.
impl<S: CloneService + Send> Layer<S> for ResilienceLayer {
    type Service = Resilience<S>;

    fn layer(&self, inner: S) -> Resilience<S> {
        Resilience {
            layer: Arc::new(self.clone()),
            service: ServiceId::next(),
            inner,
        }
    }
}

impl<S, B, R> Service<Request<B>> for Resilience<S>
where
    B: ReplayBody,
    S: Service<Request<B::Sent>, Response = Response<R>> + CloneService + Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    R: http_body::Body + Send + 'static,
    R::Error: Into<BoxError>,
{
    type Response = Response<ResponseBody<R>>;
    type Error = Error;
    type Future = ResponseFuture<R>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> ResponseFuture<R> {
        self.start(Outgoing::new(request, B::into_replay))
    }
}

impl<S> Resilience<S> {
    #[inline(always)]
    fn start<B: Send + 'static>(&self, request: Outgoing<B>) -> ResponseFuture<S::Body>
    where
        S: Inner<B> + 'static,
    {
        // Allocating first lets the compiler build the future in place, not copy it there.
        let place = Box::new_uninit();
        let this = self.clone();
        let future = async move {
            let (layer, service) = (&this.layer, this.service);
            let resend = move |inner: &S| {
                let this = Self {
                    layer: layer.clone(),
                    service,
                    inner: inner.clone(),
                };
                Some(resend(move |request| this.start(request)))
            };
            layer
                .serve(service, request, Attempt::new(this.inner), resend)
                .await
        };
        ResponseFuture(Box::into_pin(Box::write(place, future) as Box<_>))
    }
}

boxed_future! {
    /// The future of [`Resilience`]. Nothing is sent, and no clock starts, until it is polled.
    ResponseFuture<R> of R
}
