//! What the layers ask of the service below them.

use http::{Request, Response};
use tower_service::Service;

use crate::body::ResponseBody;
use crate::call::Outgoing;
use crate::error::{BoxError, Error};

/// A user's service that the layers can wrap. It need not be `'static`.
pub(crate) trait Inner<B>:
    Service<Request<B>, Response = Response<Self::Body>, Error: Into<BoxError>, Future: Send>
    + Clone
    + Send
{
    type Body: http_body::Body<Error: Into<BoxError>> + Send + 'static;
}

impl<S, B, R> Inner<B> for S
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Body = R;
}

/// One of this crate's services inside a call. They are always ready.
pub(crate) trait Next<B>:
    Service<Outgoing<B>, Response = Response<ResponseBody<Self::Body>>, Error = Error> + Clone
{
    type Body: http_body::Body<Error: Into<BoxError>> + Send + 'static;
}

impl<S, B, R> Next<B> for S
where
    S: Service<Outgoing<B>, Response = Response<ResponseBody<R>>, Error = Error> + Clone,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Body = R;
}

/// The part of `Service` that is the same for every [`Next`] whose response body wraps `$body`.
macro_rules! always_ready {
    ($body:ty) => {
        type Response = http::Response<$crate::ResponseBody<$body>>;
        type Error = $crate::Error;

        #[inline]
        fn poll_ready(
            &mut self,
            _: &mut std::task::Context<'_>,
        ) -> std::task::Poll<Result<(), $crate::Error>> {
            std::task::Poll::Ready(Ok(()))
        }
    };
}

pub(crate) use always_ready;

/// A request body that `Svc`, the service of one of the separate layers, accepts.
///
/// There is nothing to implement. It holds for the bodies that the inner service takes and, if the
/// layer sends them again or times them, that are a [`ReplayBody`](crate::ReplayBody).
//
// The bounds on the inner service are on this trait's impls so that the compiler leaves them until
// it knows the body's type. Otherwise `stack.oneshot(request)` checks them first with an unknown
// type, which takes five times longer for each layer.
pub trait RequestBodyFor<Svc>: Sized {
    /// The inner service's response body.
    type ResponseBody;
    /// The service's future.
    type Future: Future<Output = Result<Response<ResponseBody<Self::ResponseBody>>, Error>>;

    #[doc(hidden)]
    fn call(service: &mut Svc, request: Request<Self>) -> Self::Future;
}

/// `Clone`, under a name that lets the compiler say what to do when a service is not.
///
/// ```compile_fail,E0277
/// # use tower::{Layer, util::BoxService};
/// # use tower_steady::{BoxError, ResilienceLayer};
/// fn wrap(service: BoxService<http::Request<String>, http::Response<String>, BoxError>) {
///     ResilienceLayer::new().layer(service); // the inner service must be `Clone`
/// }
/// ```
///
/// ```
/// # use tower::{Layer, buffer::Buffer, util::BoxService};
/// # use tower_steady::{BoxError, ResilienceLayer};
/// fn wrap(service: BoxService<http::Request<String>, http::Response<String>, BoxError>) {
///     ResilienceLayer::new().layer(Buffer::new(service, 1024));
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "the inner service `{Self}` must be `Clone`",
    label = "each call needs its own clone of this service",
    note = "derive `Clone` for it, or put a buffer between it and this layer: `ServiceBuilder::new().layer(this_layer).buffer(1024)`, with tower's `buffer` feature",
    note = "if it is a stack of layers, do that to the innermost service that is not `Clone`",
    note = "to box a service and keep it `Clone`, use `tower::util::BoxCloneSyncService`"
)]
pub trait CloneService: Clone {}

#[diagnostic::do_not_recommend]
impl<S: Clone> CloneService for S {}
