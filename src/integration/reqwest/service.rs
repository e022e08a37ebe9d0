use std::fmt;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower_service::Service;

use super::body;
use super::exchange::{exchange, take_over};
use crate::error::{BoxError, Error};

/// A `reqwest::Client` as the bottom of a Tower stack: it takes an `http::Request` with any body.
///
/// ```no_run
/// use tower::{Layer, ServiceExt};
/// use tower_steady::{ReqwestService, ResilienceLayer};
///
/// # async fn example() -> Result<(), tower_steady::BoxError> {
/// let client = ResilienceLayer::new().layer(ReqwestService::new(reqwest::Client::new()));
/// let request = http::Request::get("https://example.com/").body(String::new())?;
/// let response = client.oneshot(request).await?;
/// # Ok(()) }
/// ```
///
/// To get a `reqwest::Response` back, with its URL, use
/// `reqwest::Response::from(response.map(reqwest::Body::wrap))`.
#[derive(Clone)]
pub struct ReqwestService {
    client: reqwest::Client,
    redirects_off: bool,
}

impl ReqwestService {
    /// Wraps a client, which is taken to follow redirects.
    pub fn new(client: reqwest::Client) -> Self {
        Self {
            client,
            redirects_off: false,
        }
    }

    /// Says that the client was built with `redirect::Policy::none()`; see [`RedirectsOff`](crate::RedirectsOff).
    #[must_use]
    pub fn redirects_off(mut self) -> Self {
        self.redirects_off = true;
        self
    }
}

impl<B> Service<Request<B>> for ReqwestService
where
    B: http_body::Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    type Response = Response<reqwest::Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let client = self.client.clone();
        let send = move |request| client.execute(request);
        let (request, redirects_off) = (request.map(body::from_any), self.redirects_off);
        Box::pin(async move {
            let (request, _watched) = take_over(request);
            exchange(request, None, redirects_off, send).await
        })
    }
}

// The client is left out: it prints its default headers.
impl fmt::Debug for ReqwestService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReqwestService")
            .field("redirects_off", &self.redirects_off)
            .finish_non_exhaustive()
    }
}
