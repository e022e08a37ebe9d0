use futures_util::future::Either;

use super::call::Call;
use super::outcome::Outcome;
use super::request::Outbound;
use crate::error::BoxError;

/// Everything below a stage. A clone can run an attempt alongside the original.
pub(crate) trait Next<B>: Clone + Send {
    type Body: http_body::Body<Error: Into<BoxError>> + Send + 'static;

    /// Takes the request out of `request`, unless it is refused on the way.
    fn send(
        &mut self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
    ) -> impl Future<Output = Outcome<Self::Body>> + Send;
}

/// One layer's part in a call.
pub(crate) trait Stage: Sync {
    fn run<B: Send + 'static, N: Next<B>>(
        &self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
        next: &mut N,
    ) -> impl Future<Output = Outcome<N::Body>> + Send;
}

/// A stage that is off by default. It is boxed when on, so that it adds nothing to other calls.
impl<S: Stage> Stage for Option<S> {
    #[inline]
    fn run<B: Send + 'static, N: Next<B>>(
        &self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
        next: &mut N,
    ) -> impl Future<Output = Outcome<N::Body>> + Send {
        match self {
            None => Either::Left(next.send(call, request)),
            Some(stage) => Either::Right(Box::pin(stage.run(call, request, next))),
        }
    }
}

impl<S: Stage> Stage for &S {
    #[inline]
    fn run<B: Send + 'static, N: Next<B>>(
        &self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
        next: &mut N,
    ) -> impl Future<Output = Outcome<N::Body>> + Send {
        S::run(self, call, request, next)
    }
}

/// A stage followed by the rest.
pub(crate) struct Then<'a, S, N>(pub(crate) &'a S, pub(crate) N);

impl<S, N: Clone> Clone for Then<'_, S, N> {
    fn clone(&self) -> Self {
        Self(self.0, self.1.clone())
    }
}

impl<B: Send + 'static, S: Stage, N: Next<B>> Next<B> for Then<'_, S, N> {
    type Body = N::Body;

    #[inline]
    fn send(
        &mut self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
    ) -> impl Future<Output = Outcome<N::Body>> + Send {
        self.0.run(call, request, &mut self.1)
    }
}
