use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use tokio::sync::oneshot;
use tower_service::Service;
use tracing::Instrument;

use super::fingerprint::Fingerprint;
use super::lease::Lease;
use super::problem::{Problem, Protocol};
use super::run::{Reply, run};
use super::{DeduplicationLayer, MemoryStore, Store, request};
use crate::body::Body;
use crate::error::BoxError;

/// The service that [`DeduplicationLayer`] makes.
///
/// Its refusals are responses, so its error type is that of the inner service. It is always ready:
/// a repeat is answered without the inner service, which is readied only for a request that runs.
pub struct Deduplication<S, T = MemoryStore> {
    pub(super) inner: S,
    pub(super) layer: DeduplicationLayer<T>,
}

impl<S, T> fmt::Debug for Deduplication<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deduplication")
            .field("layer", &self.layer)
            .finish_non_exhaustive()
    }
}

impl<S, T> Deduplication<S, T> {
    /// The wrapped service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// Gives back the wrapped service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S: Clone, T> Clone for Deduplication<S, T> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            layer: self.layer.clone(),
        }
    }
}

impl<S, T, ReqBody, ResBody> Service<Request<ReqBody>> for Deduplication<S, T>
where
    S: Service<Request<Body>, Response = Response<ResBody>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    T: Store,
    ReqBody: http_body::Body<Data = Bytes> + Send + 'static,
    ReqBody::Error: Into<BoxError>,
    ResBody: http_body::Body<Data = Bytes> + Send + 'static,
    ResBody::Error: Into<BoxError>,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Body>, S::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<ReqBody>) -> Self::Future {
        let mut inner = self.inner.clone();
        let (mut head, body) = request.into_parts();
        let key = match request::key(&head, &self.layer.settings) {
            Ok(Some(key)) => key,
            Ok(None) => {
                return Box::pin(async move {
                    poll_fn(|cx| inner.poll_ready(cx)).await?;
                    let response = inner.call(Request::from_parts(head, Body::new(body)));
                    Ok(response.await?.map(Body::new))
                });
            }
            Err(problem) => {
                let response = problem.into_response(Protocol::of(&head));
                return Box::pin(async { Ok(response) });
            }
        };

        let store = Arc::clone(&self.layer.store);
        let settings = Arc::clone(&self.layer.settings);
        let protocol = Protocol::of(&head);
        let reply = async move {
            let content = match request::read(body, &settings).await {
                Ok(content) => content,
                Err(problem) => return Reply::Problem(problem),
            };
            // Taken before the check, so that `drain` either waits for this request or refuses it.
            let running = settings.tasks.token();
            if settings.tasks.is_closed() {
                return Reply::Problem(Problem::ShuttingDown);
            }
            let fingerprint = Fingerprint::of(&head, &content.data);
            let lease = Lease::new(store, settings, key, fingerprint.to_store());
            head.extensions.insert(key);
            let request = Request::from_parts(head, content.into_body());

            // The claim is made in the task too: a disconnect must not leave a key claimed with no handler.
            let (caller, reply) = oneshot::channel();
            let task = run(inner, request, fingerprint, lease, caller).in_current_span();
            running.task_tracker().spawn(task);
            drop(running);
            (reply.await).unwrap_or(Reply::Problem(Problem::OutcomeUnknown(key)))
        };
        Box::pin(reply.map(|reply| match reply {
            Reply::Response(response) => Ok(response),
            Reply::Problem(problem) => Ok(problem.into_response(protocol)),
            Reply::Error(error) => Err(error),
        }))
    }
}
