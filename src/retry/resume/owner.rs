//! Lets a response body send requests through the stack after its call has ended.

use std::ops::Deref;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::Response;

use crate::body::Body;
use crate::call::{Call, CallResult, Outgoing, Shared};
use crate::dependency::ServiceId;
use crate::error::{BoxError, Error};
use crate::retry::policy::Policy;
use crate::retry::service::RetryService;
use crate::service::{Next, begin, send};

/// Makes a new call through the retry layer and everything below it.
pub(crate) type Resend<B> =
    Box<dyn FnMut(Outgoing<B>) -> BoxFuture<'static, Result<Response<Body>, Error>> + Send>;

pub(crate) fn resend<B, F, R>(mut call: impl FnMut(Outgoing<B>) -> F + Send + 'static) -> Resend<B>
where
    F: Future<Output = CallResult<R>> + Send + 'static,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    Box::new(move |request| {
        let response = call(request);
        Box::pin(async move { Ok(response.await?.map(Body::new)) })
    })
}

/// An owned or borrowed retry policy. `S` is the service below the retry service.
pub(crate) trait Owner<S, B>: Deref<Target = Policy> + Clone {
    /// `None` if the services cannot outlive this call.
    fn resend(&self, call: &Call, below: &S) -> Option<Resend<B>>;
}

/// The settings of a retry layer that is a Tower service of its own.
#[derive(Clone)]
pub(crate) struct Owned(pub(in crate::retry) Arc<(Policy, Shared)>);

impl Deref for Owned {
    type Target = Policy;

    #[inline]
    fn deref(&self) -> &Policy {
        &self.0.0
    }
}

impl<S, B> Owner<S, B> for Owned
where
    S: Next<B, Future: Send> + Send + 'static,
    B: Send + 'static,
{
    fn resend(&self, call: &Call, below: &S) -> Option<Resend<B>> {
        let mut service = RetryService {
            policy: self.clone(),
            inner: below.clone(),
        };
        let dependency = call.dependency.clone();
        Some(resend(move |request: Outgoing<B>| {
            let (_, shared) = &*service.policy.0;
            let mut call = begin(Some(shared), ServiceId::UNUSED, &request.head);
            call.get().dependency = dependency.clone();
            send(call, request, &mut service)
        }))
    }
}

/// A borrowed policy, for services that are composed for one call, and a function that makes their
/// [`Resend`].
#[derive(Clone)]
pub(crate) struct Borrowed<'a, F>(pub(in crate::retry) &'a Policy, pub(in crate::retry) F);

impl<F> Deref for Borrowed<'_, F> {
    type Target = Policy;

    #[inline]
    fn deref(&self) -> &Policy {
        self.0
    }
}

impl<F: Fn(&S) -> Option<Resend<B>> + Clone, S, B> Owner<S, B> for Borrowed<'_, F> {
    fn resend(&self, _: &Call, below: &S) -> Option<Resend<B>> {
        self.1(below)
    }
}
