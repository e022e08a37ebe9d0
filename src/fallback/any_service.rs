//! An alternative service with its types erased, so that the layer's own type stays simple.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower_service::Service;

use crate::body::Body;
use crate::error::BoxError;
use crate::service::Inner;

type Answer = BoxFuture<'static, Result<Response<Body>, BoxError>>;

#[derive(Clone)]
pub(super) struct AnyService(Arc<dyn Fn(Request<Body>) -> Answer + Send + Sync>);

impl AnyService {
    pub(super) fn new<S: Inner<Body> + Sync + 'static>(service: S) -> Self {
        Self(Arc::new(move |request| {
            let mut service = service.clone();
            Box::pin(async move {
                poll_fn(|cx| service.poll_ready(cx).map_err(Into::into)).await?;
                Ok(service
                    .call(request)
                    .await
                    .map_err(Into::into)?
                    .map(Body::new))
            })
        }))
    }
}

impl Service<Request<Body>> for AnyService {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = Answer;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Answer {
        (self.0)(request)
    }
}
