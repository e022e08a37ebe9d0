//! The request and response types that every contender carries.

use bytes::Bytes;
use http_body_util::Full;
use tower::{BoxError, Service};

pub type Request = http::Request<Full<Bytes>>;
pub type Response = http::Response<Full<Bytes>>;

/// A service that can be shared by tasks, whatever its response and error types.
pub trait Client:
    Service<
        Request,
        Response = http::Response<Self::Body>,
        Error: Into<BoxError> + Send,
        Future: Send + 'static,
    > + Clone
    + Send
    + Sync
    + 'static
{
    type Body: http_body::Body<Data: Send, Error: Send> + Send + 'static;
}

impl<S, B> Client for S
where
    S: Service<Request, Response = http::Response<B>> + Clone + Send + Sync + 'static,
    S::Error: Into<BoxError> + Send,
    S::Future: Send + 'static,
    B: http_body::Body<Data: Send, Error: Send> + Send + 'static,
{
    type Body = B;
}
