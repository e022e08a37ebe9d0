//! A client with its type erased, so that the types which hold several stay simple.

use std::future::{poll_fn, ready};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower_service::Service;

use crate::body::Body;
use crate::error::{BoxError, Error, Fault};

/// What a [`Failover`](crate::Failover) or a pool's [`Member`](crate::Member) can send requests with:
///
/// - any HTTP service that is `Clone + Send + Sync`, and takes a request body of type `B`;
/// - a tonic `Channel`;
/// - a `reqwest::Client` or a reqwest-middleware `ClientWithMiddleware`.
///
/// `Kind` only tells these apart, and is inferred. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot send requests with a body of type `{B}`",
    note = "a service must be `Clone + Send + Sync`; put a `tower::buffer::Buffer` over one that is not",
    note = "for a client of tonic or reqwest, turn on tower-steady's feature of that name in Cargo.toml"
)]
pub trait Client<B, Kind>: Sealed<B, Kind> {}

#[diagnostic::do_not_recommend]
impl<C: Sealed<B, Kind>, B, Kind> Client<B, Kind> for C {}

pub trait Sealed<B, Kind> {
    fn erase(self) -> AnyService<B>;
}

impl<S, B, R> Sealed<B, Response<R>> for S
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + Sync + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    B: Send + 'static,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    fn erase(self) -> AnyService<B> {
        AnyService(Arc::new(move |request| {
            let mut service = self.clone();
            let not_ready = |why: S::Error| Error::wrapping(Fault::NotReady, why.into());
            // A ready service is called now. Otherwise what it drops on taking the request could
            // not be told from what a redirect drops in the first poll.
            match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Ok(())) => Box::pin(answer(service.call(request))),
                Poll::Ready(Err(why)) => Box::pin(ready(Err(not_ready(why).into()))),
                Poll::Pending => Box::pin(async move {
                    poll_fn(|cx| service.poll_ready(cx).map_err(not_ready)).await?;
                    answer(service.call(request)).await
                }),
            }
        }))
    }
}

async fn answer<R>(
    sending: impl Future<Output = Result<Response<R>, impl Into<BoxError>>>,
) -> Result<Response<Body>, BoxError>
where
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    Ok(sending.await.map_err(Into::into)?.map(Body::new))
}

type Answer = BoxFuture<'static, Result<Response<Body>, BoxError>>;

#[expect(missing_debug_implementations, reason = "users cannot name it")]
pub struct AnyService<B>(Arc<dyn Fn(Request<B>) -> Answer + Send + Sync>);

impl<B: 'static> AnyService<B> {
    /// Takes requests with another type of body.
    #[cfg(feature = "tonic")]
    pub(crate) fn taking<A: 'static>(self, convert: fn(A) -> B) -> AnyService<A> {
        AnyService(Arc::new(move |request| (self.0)(request.map(convert))))
    }
}

impl<B> Clone for AnyService<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B> Service<Request<B>> for AnyService<B> {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = Answer;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Answer {
        (self.0)(request)
    }
}
