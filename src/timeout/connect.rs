use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tower_layer::Layer;
use tower_service::Service;

use crate::error::{BoxError, Error, Fault, Phase};

/// Limits the time that a connector takes. Wrap the outermost one, so that TLS is included.
///
/// The request never left, so the layers above the client retry it whatever its method.
///
/// ```
/// use std::time::Duration;
/// use hyper_util::client::legacy::{Client, connect::HttpConnector};
/// use hyper_util::rt::TokioExecutor;
/// use tower::Layer;
/// use tower_steady::{Body, ConnectTimeoutLayer};
///
/// let connector = ConnectTimeoutLayer::new(Duration::from_secs(3)).layer(HttpConnector::new());
/// let client = Client::builder(TokioExecutor::new()).build::<_, Body>(connector);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ConnectTimeoutLayer {
    limit: Duration,
}

impl ConnectTimeoutLayer {
    /// Gives each connection `limit` to be made.
    pub fn new(limit: Duration) -> Self {
        Self { limit }
    }
}

impl<C> Layer<C> for ConnectTimeoutLayer {
    type Service = ConnectTimeout<C>;

    fn layer(&self, connector: C) -> ConnectTimeout<C> {
        ConnectTimeout {
            connector,
            limit: self.limit,
        }
    }
}

/// The connector made by [`ConnectTimeoutLayer`].
#[derive(Clone)]
pub struct ConnectTimeout<C> {
    connector: C,
    limit: Duration,
}

impl<C> fmt::Debug for ConnectTimeout<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConnectTimeout")
            .field("limit", &self.limit)
            .finish_non_exhaustive()
    }
}

// Errors stay boxed, so that the connector's own are passed on as they are.
impl<C, Target> Service<Target> for ConnectTimeout<C>
where
    C: Service<Target>,
    C::Error: Into<BoxError>,
{
    type Response = C::Response;
    type Error = BoxError;
    type Future = ConnectFuture<C::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.connector.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, target: Target) -> Self::Future {
        ConnectFuture(Box::pin(tokio::time::timeout(
            self.limit,
            self.connector.call(target),
        )))
    }
}

/// The future of [`ConnectTimeout`]. It is `Unpin`, as hyper's client requires of a connector.
pub struct ConnectFuture<F>(Pin<Box<tokio::time::Timeout<F>>>);

impl<F> fmt::Debug for ConnectFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConnectFuture").finish_non_exhaustive()
    }
}

impl<F, T, E> Future for ConnectFuture<F>
where
    F: Future<Output = Result<T, E>>,
    E: Into<BoxError>,
{
    type Output = Result<T, BoxError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx).map(|connected| match connected {
            Ok(connected) => connected.map_err(Into::into),
            Err(_) => Err(Error::new(Fault::timed_out(Phase::Connect)).into()),
        })
    }
}
