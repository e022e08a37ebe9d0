//! Turns a pipeline of stages into a Tower service.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};

use super::call::Call;
use super::context::Reached;
use super::inner::Inner;
use super::outcome::Outcome;
use super::redirect::{Watch, WatchedParts};
use super::request::Outbound;
use super::shared::Shared;
use crate::body::{Replay, ResponseBody};
use crate::dependency::ServiceId;
use crate::error::Error;

type CallResult<R> = Result<Response<ResponseBody<R>>, Error>;

/// All that one layer value does to a call.
pub(crate) trait Pipeline: Send + Sync + 'static {
    fn shared(&self) -> &Shared;

    /// Whether it bounds each attempt by itself.
    fn has_time_limits(&self) -> bool {
        false
    }

    fn serve<B: Send + 'static, S: Inner<B>>(
        &self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
        inner: &mut S,
    ) -> impl Future<Output = Outcome<S::Body>> + Send;

    /// Runs one call. The service may be borrowed.
    #[inline]
    fn execute<B: Send + 'static, S: Inner<B>>(
        &self,
        service: ServiceId,
        request: &mut Outbound<B>,
        inner: &mut S,
    ) -> impl Future<Output = CallResult<S::Body>> + Send {
        async move {
            let mut call = Call::new(self.shared(), service, request.head());
            let watched_above = WatchedParts::take_from(request.head_mut());
            if watched_above.is_some() {
                call.watch = Watch::Everything;
            }
            let outcome = {
                let mut serving = pin!(self.serve(&mut call, request, inner));
                poll_fn(|cx| {
                    if self.has_time_limits() {
                        Reached::LIMITS.announce();
                    }
                    serving.as_mut().poll(cx)
                })
                .await
            };
            call.context.hand_up();
            call.finish(outcome)
        }
    }
}

/// A layer as applied to one service.
#[derive(Debug)]
pub(crate) struct Wrapped<L> {
    layer: L,
    service: ServiceId,
}

impl<L: Pipeline> Wrapped<L> {
    pub(crate) fn new(layer: L) -> Arc<Self> {
        Arc::new(Self {
            layer,
            service: ServiceId::next(),
        })
    }

    #[inline]
    pub(crate) fn start<B, S>(
        self: Arc<Self>,
        request: Request<Replay<B>>,
        mut inner: S,
    ) -> ResponseFuture<S::Body>
    where
        B: Send + 'static,
        S: Inner<B> + 'static,
    {
        // Allocating first lets the compiler build the future in place, not copy it there.
        let place = Box::new_uninit();
        let mut request = Outbound::new(request);
        let future = async move {
            self.layer
                .execute(self.service, &mut request, &mut inner)
                .await
        };
        let future = Box::write(place, future);
        ResponseFuture(Box::into_pin(future))
    }
}

/// The future of every layer's service. Nothing is sent, and no clock starts, until it is polled.
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<R>(Pin<Box<dyn Future<Output = CallResult<R>> + Send>>);

impl<R> Future for ResponseFuture<R> {
    type Output = Result<Response<ResponseBody<R>>, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl<R> fmt::Debug for ResponseFuture<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

/// Defines the service of a layer that implements [`Pipeline`].
///
/// A layer that repeats or times the request body takes `replayed` bodies; any other takes `any`.
/// One that only runs the stage in one of its fields names that field, and gets its `Pipeline` too.
macro_rules! middleware {
    ($layer:ident.$stage:ident => $service:ident, $bodies:ident) => {
        impl $crate::pipeline::Pipeline for $layer {
            fn shared(&self) -> &$crate::pipeline::Shared {
                &self.shared
            }

            async fn serve<B: Send + 'static, S: $crate::pipeline::Inner<B>>(
                &self,
                call: &mut $crate::pipeline::Call<'_>,
                request: &mut $crate::pipeline::Outbound<B>,
                inner: &mut S,
            ) -> $crate::pipeline::Outcome<S::Body> {
                let mut upstream = $crate::pipeline::Upstream::new(inner, &self.shared.classifier);
                $crate::pipeline::Stage::run(&self.$stage, call, request, &mut upstream).await
            }
        }

        $crate::pipeline::middleware!($layer => $service, $bodies);
    };
    ($layer:ident => $service:ident, replayed) => {
        $crate::pipeline::middleware!($layer => $service, [$crate::ReplayBody], B::Sent, B::into_replay);
    };
    ($layer:ident => $service:ident, any) => {
        $crate::pipeline::middleware!($layer => $service, [Send + 'static], B, $crate::Replay::opaque);
    };
    ($layer:ident => $service:ident, [$($bound:tt)+], $sent:ty, $into_replay:expr) => {
        #[doc = concat!("The service made by [`", stringify!($layer), "`].")]
        ///
        /// It is always ready: each call readies its own clone of the inner service, and waits or
        /// is refused inside its future.
        #[derive(Clone)]
        pub struct $service<S> {
            layer: std::sync::Arc<$crate::pipeline::Wrapped<$layer>>,
            inner: S,
        }

        impl<S> $service<S> {
            /// The inner service.
            pub fn get_ref(&self) -> &S {
                &self.inner
            }

            /// The inner service, mutably.
            pub fn get_mut(&mut self) -> &mut S {
                &mut self.inner
            }

            /// Unwraps the inner service.
            pub fn into_inner(self) -> S {
                self.inner
            }
        }

        // The inner service is left out: clients print their URLs and default headers.
        impl<S> std::fmt::Debug for $service<S> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($service)).field("layer", &self.layer).finish_non_exhaustive()
            }
        }

        // The bounds are here too, since the compiler does not explain why `oneshot` cannot be called.
        impl<S: $crate::CloneService + Send> tower_layer::Layer<S> for $layer {
            type Service = $service<S>;

            fn layer(&self, inner: S) -> $service<S> {
                $service { layer: $crate::pipeline::Wrapped::new(self.clone()), inner }
            }
        }

        impl<S, B, R> tower_service::Service<http::Request<B>> for $service<S>
        where
            B: $($bound)+,
            S: tower_service::Service<http::Request<$sent>, Response = http::Response<R>>,
            S: $crate::CloneService + Send + 'static,
            S::Error: Into<$crate::BoxError>,
            S::Future: Send,
            R: http_body::Body + Send + 'static,
            R::Error: Into<$crate::BoxError>,
        {
            type Response = http::Response<$crate::ResponseBody<R>>;
            type Error = $crate::Error;
            type Future = $crate::ResponseFuture<R>;

            fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), Self::Error>> {
                std::task::Poll::Ready(Ok(()))
            }

            #[inline]
            fn call(&mut self, request: http::Request<B>) -> Self::Future {
                self.layer.clone().start(request.map($into_replay), self.inner.clone())
            }
        }
    };
}

pub(crate) use middleware;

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
    note = "derive `Clone` for it, or put `tower::buffer::BufferLayer` between it and this layer",
    note = "if it is a stack of layers, do that to the innermost service that is not `Clone`"
)]
pub trait CloneService: Clone {}

#[diagnostic::do_not_recommend]
impl<S: Clone> CloneService for S {}
