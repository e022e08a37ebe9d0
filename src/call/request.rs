//! The request on its way down, and the copy that is kept for sending it again.

use http::request::Parts;
use http::{Extensions, Method, Request, Uri, Version};

use super::current;
use super::packed::PackedHeaders;
use super::pool::{Recycled, recycle_boxes_of};
use super::state::{Call, Watch};
use crate::body::Replay;
use crate::policy::RequestPolicy;

/// A request inside a layer. The head is boxed, since every service would otherwise copy it.
pub(crate) struct Outgoing<B> {
    pub(crate) head: Recycled<Parts>,
    pub(crate) body: Replay<B>,
}

impl<B> Outgoing<B> {
    #[inline(always)]
    pub(crate) fn new<A>(request: Request<A>, into_replay: impl FnOnce(A) -> Replay<B>) -> Self {
        let vacant = Recycled::vacant();
        let (head, body) = request.into_parts();
        Self {
            head: vacant.fill(head),
            body: into_replay(body),
        }
    }

    #[inline(always)]
    pub(crate) fn from_parts(head: Parts, body: Replay<B>) -> Self {
        let head = Recycled::new(head);
        Self { head, body }
    }

    /// Makes the request for a layer directly below that shares the call. Its head is empty: the
    /// real one is stored in the `Call`, to avoid copying it, until [`take_over`](Self::take_over).
    #[inline(always)]
    pub(crate) fn hand_over(self) -> Request<B> {
        let Self { head, body } = self;
        let (body, _) = current::with(
            #[inline(always)]
            |call| (call.send_body(body), call.head.replace(head)),
        );
        Request::new(()).map(|()| body)
    }

    #[inline(always)]
    pub(crate) fn take_over<A>(
        request: Request<A>,
        into_replay: impl FnOnce(A) -> Replay<B>,
    ) -> Self {
        let (empty, body) = request.into_parts();
        // The empty head owns no memory, and forgetting it lets the compiler skip building it.
        std::mem::forget(empty);
        let body = into_replay(body);
        let head = current::with(|call| call.head.take()).expect("the layer above handed over");
        Self { head, body }
    }
}

recycle_boxes_of!(Parts);

/// The request as it was before any lower layer touched it. The method and the URI are in the call.
pub(crate) struct RequestCopy<B> {
    version: Version,
    headers: PackedHeaders,
    pub(crate) extensions: Extensions,
    pub(crate) body: Replay<B>,
}

impl<B> RequestCopy<B> {
    /// `None` if the request must be sent only once. A stream is recorded up to `cap` bytes.
    #[inline(always)]
    pub(crate) fn of(call: &mut Call, request: &Outgoing<B>, cap: usize) -> Option<Self> {
        let policy = request.head.extensions.get::<RequestPolicy>();
        if policy.is_some_and(|policy| policy.never_retry) {
            return None;
        }
        let body = request.body.try_clone(cap)?;
        if !(call.repeatable || call.request.keyed) {
            call.watch = Watch::Everything;
        }
        Some(Self {
            body,
            version: request.head.version,
            headers: PackedHeaders::of(&request.head.headers),
            extensions: request.head.extensions.clone(),
        })
    }

    pub(crate) fn request(&self, call: &Call) -> Option<Outgoing<B>> {
        self.request_to(call.request.method.clone(), call.dependency.uri().clone())
    }

    /// Like [`request`](Self::request), once the call is over.
    pub(crate) fn request_to(&self, method: Method, uri: Uri) -> Option<Outgoing<B>> {
        let mut request = Request::new(self.body.try_clone(0)?);
        *request.method_mut() = method;
        *request.uri_mut() = uri;
        *request.version_mut() = self.version;
        *request.headers_mut() = self.headers.unpack()?;
        *request.extensions_mut() = self.extensions.clone();
        Some(Outgoing::new(request, |body| body))
    }
}
