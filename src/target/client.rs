//! A client with its type erased, so that the types which hold several stay simple.

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;
use tower_service::Service;

use crate::body::Body;
use crate::error::BoxError;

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
        let service = (self.map_response(|it| it.map(Body::new))).map_err(Into::into);
        AnyService(BoxCloneSyncService::new(service))
    }
}

/// Keeps the client's own readiness, so that the wait for it is not taken for part of an attempt.
#[expect(missing_debug_implementations, reason = "users cannot name it")]
pub struct AnyService<B>(BoxCloneSyncService<Request<B>, Response<Body>, BoxError>);

impl<B: 'static> AnyService<B> {
    /// Takes requests with another type of body.
    #[cfg(feature = "tonic")]
    pub(crate) fn taking<A: 'static>(self, convert: fn(A) -> B) -> AnyService<A> {
        let service = self.0.map_request(move |it: Request<A>| it.map(convert));
        AnyService(BoxCloneSyncService::new(service))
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
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.0.call(request)
    }
}
