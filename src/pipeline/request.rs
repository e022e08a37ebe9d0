//! The request on its way down, and the copy that is kept for sending it again.

use http::request::Parts;
use http::{Extensions, Request, Version};

use super::call::Call;
use super::packed::PackedHeaders;
use super::redirect::Watch;
use crate::body::{Replay, Upload};
use crate::policy::RequestPolicy;

const SENT: &str = "a stage looked at a request that was already sent";

/// Stages pass this by reference, so the request is moved only once, when it is sent.
pub(crate) struct Outbound<B>(Option<(Parts, Replay<B>)>);

impl<B> Outbound<B> {
    #[inline]
    pub(crate) fn new(request: Request<Replay<B>>) -> Self {
        Self(Some(request.into_parts()))
    }

    #[inline]
    pub(crate) fn is_unsent(&self) -> bool {
        self.0.is_some()
    }

    #[inline]
    pub(crate) fn head(&self) -> &Parts {
        &self.0.as_ref().expect(SENT).0
    }

    #[inline]
    pub(crate) fn head_mut(&mut self) -> &mut Parts {
        &mut self.0.as_mut().expect(SENT).0
    }

    #[inline]
    pub(crate) fn body(&self) -> &Replay<B> {
        &self.0.as_ref().expect(SENT).1
    }

    #[inline]
    pub(crate) fn policy(&self) -> Option<&RequestPolicy> {
        self.head().extensions.get()
    }

    /// Gives up the request as the inner service takes it, and the progress of a streamed body.
    #[inline(always)]
    pub(super) fn send(&mut self, upload: &mut Option<Upload>) -> Request<B> {
        let (head, body) = self.take();
        let sent;
        (sent, *upload) = body.send();
        Request::from_parts(head, sent)
    }

    #[inline]
    pub(crate) fn take(&mut self) -> (Parts, Replay<B>) {
        self.0.take().expect(SENT)
    }
}

/// The request as it was before any lower layer touched it.
pub(crate) struct Spare<'a, B> {
    version: Version,
    headers: &'a PackedHeaders,
    extensions: Extensions,
    pub(crate) body: Replay<B>,
}

impl<'a, B> Spare<'a, B> {
    /// `None` if the request must be sent only once. A stream is recorded up to `cap` bytes.
    ///
    /// The caller lends the room for the headers, which is too large to move about.
    #[inline]
    pub(crate) fn of(
        call: &mut Call<'_>,
        request: &Outbound<B>,
        cap: usize,
        headers: &'a mut PackedHeaders,
    ) -> Option<Self> {
        if request.policy().is_some_and(|policy| policy.never_retry) {
            return None;
        }
        let body = request.body().spare(cap)?;
        let head = request.head();
        if !(call.repeatable || call.asked.keyed) {
            call.watch = Watch::Everything;
        }
        headers.pack(&head.headers);
        Some(Self {
            body,
            version: head.version,
            headers,
            extensions: head.extensions.clone(),
        })
    }

    pub(crate) fn request(&self, call: &Call<'_>) -> Option<Outbound<B>> {
        let mut request = Request::new(self.body.spare(0)?);
        *request.method_mut() = call.asked.method.clone();
        *request.uri_mut() = call.dependency.uri().clone();
        *request.version_mut() = self.version;
        *request.headers_mut() = self.headers.unpack()?;
        *request.extensions_mut() = self.extensions.clone();
        Some(Outbound::new(request))
    }
}
