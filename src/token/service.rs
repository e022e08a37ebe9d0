//! The public service. It never shares a call with the layers above, since it may send one of
//! their attempts twice.

use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use super::layer::TokenLayer;
use super::signer::Signer;
use crate::body::{ReplayBody, ResponseBody};
use crate::call::{self, CallResult, Outgoing};
use crate::dependency::ServiceId;
use crate::error::{BoxError, Error};
use crate::service::{Attempt, CloneService, Inner, accessors, begin, boxed_future, send};

impl TokenLayer {
    /// Makes one call on a service that may be borrowed.
    pub(crate) fn serve<'a, B: Send + 'static, S: Inner<B> + 'a>(
        &'a self,
        service: ServiceId,
        request: Outgoing<B>,
        inner: Attempt<S>,
    ) -> impl Future<Output = CallResult<S::Body>> + Send {
        let mut owned = begin(None, service, &request.head);
        let call = owned.get();
        call.repeatable |= call.context.repeatable_above;
        call.replay_cap = call::try_with(|above| above.map_or(call.replay_cap, |it| it.replay_cap));
        send(owned, request, &mut Signer { layer: self, inner })
    }
}

/// The service made by [`TokenLayer`].
///
/// It is always ready: each call waits for its token, and readies its own clone of the inner
/// service, inside its future.
#[derive(Clone)]
pub struct TokenService<S> {
    layer: Arc<TokenLayer>,
    service: ServiceId,
    inner: S,
}

accessors!(TokenService, inner);

impl<S: CloneService + Send> Layer<S> for TokenLayer {
    type Service = TokenService<S>;

    fn layer(&self, inner: S) -> TokenService<S> {
        TokenService {
            layer: Arc::new(self.clone()),
            service: ServiceId::next(),
            inner,
        }
    }
}

impl<S, B, R> Service<Request<B>> for TokenService<S>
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

    fn call(&mut self, request: Request<B>) -> ResponseFuture<R> {
        let (request, this) = (Outgoing::new(request, B::into_replay), self.clone());
        ResponseFuture(Box::pin(async move {
            this.layer
                .serve(this.service, request, Attempt::new(this.inner))
                .await
        }))
    }
}

boxed_future! {
    /// The future of [`TokenService`]. Nothing is fetched or sent until it is polled.
    ResponseFuture<R> of R
}
