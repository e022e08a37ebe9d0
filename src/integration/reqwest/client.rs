//! reqwest's clients as members of a pool and as failover services.

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use reqwest_middleware::ClientWithMiddleware;
use tower_service::Service;

use super::exchange::{exchange, take_over};
use super::{ReqwestService, body};
use crate::error::{BoxError, Error};
use crate::target::{AnyService, Sealed};

impl<B: http_body::Body<Error: Into<BoxError>> + Send + 'static> Sealed<B, Self>
    for reqwest::Client
{
    fn erase(self) -> AnyService<B> {
        ReqwestService::new(self).erase()
    }
}

impl<B: http_body::Body<Error: Into<BoxError>> + Send + 'static> Sealed<B, Self>
    for ClientWithMiddleware
{
    fn erase(self) -> AnyService<B> {
        MiddlewareService(self).erase()
    }
}

#[derive(Clone)]
struct MiddlewareService(ClientWithMiddleware);

impl<B: http_body::Body<Error: Into<BoxError>> + Send + 'static> Service<Request<B>>
    for MiddlewareService
{
    type Response = Response<reqwest::Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (client, request) = (self.0.clone(), request.map(body::from_any));
        Box::pin(async move {
            let (request, _watched) = take_over(request);
            // A client runs its initialisers, such as `RedirectsOff`, only on requests that it builds.
            let mut extensions = std::mem::take(client.get("http://localhost/").extensions());
            let redirects_off = extensions.get::<super::RedirectsOff>().is_some();
            extensions.extend(request.extensions().clone());
            let send = async move |request| {
                client
                    .execute_with_extensions(request, &mut extensions)
                    .await
            };
            exchange(request, None, redirects_off, send).await
        })
    }
}
