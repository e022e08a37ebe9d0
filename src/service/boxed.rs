//! Keeps a large future out of the futures above it.

use std::pin::Pin;

use tower_service::Service;

use super::inner::{Next, always_ready};
use crate::call::Outgoing;

/// Boxes the inner service's future. Each layer moves the future from below into its own, and for
/// one as large as the retry layer's those moves cost more than an allocation.
#[derive(Clone)]
pub(crate) struct Boxed<S> {
    pub(crate) inner: S,
}

impl<S: Next<B>, B> Service<Outgoing<B>> for Boxed<S> {
    always_ready!(S::Body);
    type Future = Pin<Box<S::Future>>;

    #[inline(always)]
    fn call(&mut self, request: Outgoing<B>) -> Self::Future {
        Box::into_pin(Box::write(Box::new_uninit(), self.inner.call(request)))
    }
}
