//! The copy of a request that is kept for sending it again.

use http::{Extensions, Request, Version};

use super::packed::PackedHeaders;
use super::state::{Call, Watch};
use crate::body::Replay;
use crate::policy::RequestPolicy;

/// The request as it was before any lower layer touched it. The method and the URI are in the call.
pub(crate) struct RequestCopy<B> {
    version: Version,
    headers: PackedHeaders,
    extensions: Extensions,
    pub(crate) body: Replay<B>,
}

impl<B> RequestCopy<B> {
    /// `None` if the request must be sent only once. A stream is recorded up to `cap` bytes.
    #[inline(always)]
    pub(crate) fn of(call: &mut Call, request: &Request<Replay<B>>, cap: usize) -> Option<Self> {
        let policy = request.extensions().get::<RequestPolicy>();
        if policy.is_some_and(|policy| policy.never_retry) {
            return None;
        }
        let body = request.body().spare(cap)?;
        if !(call.repeatable || call.asked.keyed) {
            call.watch = Watch::Everything;
        }
        Some(Self {
            body,
            version: request.version(),
            headers: PackedHeaders::of(request.headers()),
            extensions: request.extensions().clone(),
        })
    }

    pub(crate) fn request(&self, call: &Call) -> Option<Request<Replay<B>>> {
        let mut request = Request::new(self.body.spare(0)?);
        *request.method_mut() = call.asked.method.clone();
        *request.uri_mut() = call.dependency.uri().clone();
        *request.version_mut() = self.version;
        *request.headers_mut() = self.headers.unpack()?;
        *request.extensions_mut() = self.extensions.clone();
        Some(request)
    }
}
