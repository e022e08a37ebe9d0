//! A scripted server, and clients that reach it.

use std::future::Future;

use futures_util::future::BoxFuture;
use http::Extensions;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next};
use tower_steady::testing::{Reply, Server, Upstream};
use tower_steady::{Backoff, Error, ResilienceLayer, RetryLayer};

use crate::support::ms;
use crate::wire::{WIRES, Wire};

pub struct Scene {
    pub wire: Wire,
    pub server: Server,
    /// The server's origin, with no slash at the end.
    pub url: String,
}

impl Scene {
    pub async fn new(wire: Wire, script: impl IntoIterator<Item: Into<Reply>>) -> Self {
        let server = Upstream::new(script).serve().await.unwrap();
        let url = wire.origin(server.address()).await;
        Self { wire, server, url }
    }

    /// The default stack, in a hurry to retry.
    pub fn client(&self) -> ClientWithMiddleware {
        self.client_with(quick())
    }

    pub fn client_with(&self, layer: impl Middleware) -> ClientWithMiddleware {
        ClientBuilder::new(self.wire.client()).with(layer).build()
    }

    pub fn bodies(&self) -> Vec<bytes::Bytes> {
        let requests = self.server.requests().into_iter();
        requests.map(|request| request.body).collect()
    }
}

/// Plays the script afresh on each wire.
pub async fn on_each_wire<R, F>(script: impl IntoIterator<Item = R>, test: impl Fn(Scene) -> F)
where
    R: Into<Reply>,
    F: Future<Output = ()>,
{
    let script: Vec<Reply> = script.into_iter().map(Into::into).collect();
    for wire in WIRES {
        println!("on {wire:?}");
        test(Scene::new(wire, script.clone()).await).await;
    }
}

pub fn quick_retry() -> RetryLayer {
    RetryLayer::new().backoff(Backoff::constant(ms(1)))
}

pub fn quick() -> ResilienceLayer {
    ResilienceLayer::new().retry(quick_retry())
}

pub fn ours<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a Error {
    Error::find(error).expect("the error came through a layer")
}

pub fn throttle() -> Reply {
    Reply::status(429).header("retry-after-ms", "5")
}

pub fn redirect(status: u16, to: &str) -> Reply {
    Reply::status(status).header("location", to)
}

/// Middleware that edits or inspects each request.
pub fn each_request(
    edit: impl Fn(&mut reqwest::Request, &mut Extensions) + Send + Sync + 'static,
) -> impl Middleware {
    fn middleware<F>(handle: F) -> F
    where
        F: for<'a> Fn(
            reqwest::Request,
            &'a mut Extensions,
            Next<'a>,
        ) -> BoxFuture<'a, reqwest_middleware::Result<reqwest::Response>>,
    {
        handle
    }
    middleware(move |mut request, extensions, next| {
        edit(&mut request, extensions);
        next.run(request, extensions)
    })
}
