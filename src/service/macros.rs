//! Defines the public service and future of a layer.

/// Makes `$layer` a Tower layer, whose service `$service` runs what `$layer::compose` builds.
///
/// `compose` takes an [`Attempt`](super::Attempt) and returns the service type given here, whose
/// future is given too. The layer also has `shared`, for its common settings, and `position`.
///
/// A layer that repeats or times the request body takes `replayed` bodies; any other takes `any`.
/// `@tower` leaves out `serve`, for a layer that has its own.
macro_rules! middleware {
    ($layer:ident => $service:ident, replayed, $($rest:tt)+) => {
        $crate::service::middleware!(
            $layer => $service, [$crate::ReplayBody], [], B::Sent, B::into_replay, $($rest)+
        );
    };
    ($layer:ident => $service:ident, any, $($rest:tt)+) => {
        $crate::service::middleware!(
            $layer => $service, [Send + 'static],
            // This lets the compiler infer the body's type from the inner service.
            [tower_service::Service<http::Request<B>>],
            B, $crate::Replay::opaque, $($rest)+
        );
    };
    ($layer:ident => $service:ident, [$($bound:tt)+], $($rest:tt)+) => {
        $crate::service::middleware!(@tower $layer => $service, [$($bound)+], $($rest)+);

        impl $layer {
            /// Makes one call on a service that may be borrowed.
            #[cfg(feature = "reqwest")]
            pub(crate) fn serve<B: Send + 'static, S: $crate::service::Inner<B>>(
                &self,
                service: $crate::dependency::ServiceId,
                request: $crate::call::Outgoing<B>,
                inner: $crate::service::Attempt<S>,
            ) -> impl Future<Output = $crate::call::CallResult<S::Body>> + Send {
                let call = $crate::service::begin(self.shared(), service, &request.head);
                $crate::service::send(call, request, &mut self.compose(inner))
            }
        }
    };
    (
        @tower $layer:ident => $service:ident, [$($bound:tt)+], [$($inner_bound:tt)*],
        $sent:ty, $into_replay:expr, $composed:ty, $future:ty $(,)?
    ) => {
        #[doc = concat!("The service made by [`", stringify!($layer), "`].")]
        ///
        /// It is always ready: each call readies its own clone of the inner service, and waits or
        /// is refused inside its future.
        #[derive(Clone)]
        pub struct $service<S>($crate::service::Scope<$composed>);

        // Repeating the bounds here gives a clear error at `layer()`, not an obscure one at
        // `oneshot`.
        impl<S: $crate::CloneService + Send + 'static> tower_layer::Layer<S> for $layer {
            type Service = $service<S>;

            fn layer(&self, inner: S) -> $service<S> {
                let has_default_rules = self.shared().is_none_or(|own| own.has_default_rules());
                let position = self.position().filter(|_| has_default_rules);
                let composed = self.compose($crate::service::Attempt::joining(inner, position));
                $service($crate::service::Scope::new(composed, self.shared(), position))
            }
        }

        impl<S, B, R> $crate::service::RequestBodyFor<$service<S>> for B
        where
            B: $($bound)+,
            S: tower_service::Service<http::Request<$sent>, Response = http::Response<R>>,
            S: $crate::CloneService + Send + 'static,
            S::Error: Into<$crate::BoxError>,
            S::Future: Send,
            R: http_body::Body + Send + 'static,
            R::Error: Into<$crate::BoxError>,
        {
            type ResponseBody = R;
            type Future = ResponseFuture<S, $sent, S::Future, R>;

            #[inline(always)]
            fn call(service: &mut $service<S>, request: http::Request<B>) -> Self::Future {
                service.0.call(request, $into_replay, ResponseFuture)
            }
        }

        impl<S, B> tower_service::Service<http::Request<B>> for $service<S>
        where
            B: $crate::service::RequestBodyFor<Self>,
            S: 'static + $($inner_bound)*,
        {
            type Response = http::Response<$crate::ResponseBody<B::ResponseBody>>;
            type Error = $crate::Error;
            type Future = B::Future;

            #[inline]
            fn poll_ready(
                &mut self,
                _: &mut std::task::Context<'_>,
            ) -> std::task::Poll<Result<(), Self::Error>> {
                self.0.poll_ready::<Self>();
                std::task::Poll::Ready(Ok(()))
            }

            #[inline(always)]
            fn call(&mut self, request: http::Request<B>) -> Self::Future {
                B::call(self, request)
            }
        }

        #[doc = concat!("The future of [`", stringify!($service), "`].")]
        ///
        /// Nothing is sent, and no clock starts, until it is polled. `S` is the inner service, `B`
        /// its request body, `F` its future and `R` its response body.
        #[pin_project::pin_project]
        #[must_use = "futures do nothing unless polled"]
        pub struct ResponseFuture<S, B, F, R>(
            #[pin] $crate::service::ScopeFuture<$future, R>,
        );

        impl<S, B, F, R> Future for ResponseFuture<S, B, F, R>
        where
            B: Send + 'static,
            S: tower_service::Service<http::Request<B>, Response = http::Response<R>, Future = F>,
            S: Clone + Send + 'static,
            S::Error: Into<$crate::BoxError>,
            F: Future<Output = Result<http::Response<R>, S::Error>> + Send,
            R: http_body::Body + Send + 'static,
            R::Error: Into<$crate::BoxError>,
        {
            type Output = Result<http::Response<$crate::ResponseBody<R>>, $crate::Error>;

            #[inline(always)]
            fn poll(
                self: std::pin::Pin<&mut Self>,
                cx: &mut std::task::Context<'_>,
            ) -> std::task::Poll<Self::Output> {
                self.project().0.poll(cx)
            }
        }

        impl<S, B, F, R> std::fmt::Debug for ResponseFuture<S, B, F, R> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct("ResponseFuture").finish_non_exhaustive()
            }
        }
    };
}

/// The accessors and `Debug` of a service that keeps the user's service at this path of fields.
macro_rules! accessors {
    ($service:ident, $($field:tt).+) => {
        impl<S> $service<S> {
            /// The inner service.
            pub fn get_ref(&self) -> &S {
                &self$(.$field)+
            }

            /// The inner service, mutably.
            pub fn get_mut(&mut self) -> &mut S {
                &mut self$(.$field)+
            }

            /// Unwraps the inner service.
            pub fn into_inner(self) -> S {
                self$(.$field)+
            }
        }

        // The inner service is left out: clients print their URLs and default headers.
        impl<S> std::fmt::Debug for $service<S> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($service)).finish_non_exhaustive()
            }
        }
    };
}

/// Defines a `ResponseFuture` that is a boxed call, whose response body wraps `$body`.
macro_rules! boxed_future {
    ($(#[$doc:meta])* ResponseFuture$(<$param:ident>)? of $body:ty) => {
        $(#[$doc])*
        #[must_use = "futures do nothing unless polled"]
        pub struct ResponseFuture$(<$param>)?(
            futures_util::future::BoxFuture<'static, $crate::call::CallResult<$body>>,
        );

        impl$(<$param>)? Future for ResponseFuture$(<$param>)? {
            type Output = Result<http::Response<$crate::ResponseBody<$body>>, $crate::Error>;

            #[inline]
            fn poll(
                mut self: std::pin::Pin<&mut Self>,
                cx: &mut std::task::Context<'_>,
            ) -> std::task::Poll<Self::Output> {
                self.0.as_mut().poll(cx)
            }
        }

        impl$(<$param>)? std::fmt::Debug for ResponseFuture$(<$param>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct("ResponseFuture").finish_non_exhaustive()
            }
        }
    };
}

pub(crate) use {accessors, boxed_future, middleware};
