use std::fmt;

use http::{HeaderMap, Method, StatusCode};

use crate::header;

/// What classifiers may know about the request.
#[derive(Clone, Debug)]
pub(crate) struct Asked {
    pub(crate) method: Method,
    pub(crate) grpc: bool,
    /// It carries an idempotency key that the upstream honours.
    pub(crate) keyed: bool,
}

/// A response, as a classifier sees it.
#[derive(Clone, Copy)]
pub struct ResponseView<'a> {
    pub(super) asked: &'a Asked,
    status: StatusCode,
    headers: &'a HeaderMap,
    body: &'a [u8],
    whole: bool,
}

impl<'a> ResponseView<'a> {
    #[inline]
    pub(crate) fn of(asked: &'a Asked, status: StatusCode, headers: &'a HeaderMap) -> Self {
        Self {
            asked,
            status,
            headers,
            body: &[],
            whole: false,
        }
    }

    pub(crate) fn with_body(self, body: &'a [u8], whole: bool) -> Self {
        Self {
            body,
            whole,
            ..self
        }
    }

    /// The HTTP status.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// The response headers.
    pub fn headers(&self) -> &'a HeaderMap {
        self.headers
    }

    /// The method of the request.
    pub fn method(&self) -> &'a Method {
        &self.asked.method
    }

    /// Whether the request was a gRPC call.
    pub fn is_grpc(&self) -> bool {
        self.asked.grpc
    }

    /// As much of the body as has been read ahead; see
    /// [`ClassifyResponse::look_ahead`](super::ClassifyResponse::look_ahead).
    ///
    /// The caller still receives the whole body.
    pub fn body_start(&self) -> &'a [u8] {
        self.body
    }

    /// The body, if all of it has been read ahead.
    pub fn whole_body(&self) -> Option<&'a [u8]> {
        self.whole.then_some(self.body)
    }

    pub(crate) fn is_error(&self) -> bool {
        self.status.as_u16() >= 400
    }

    pub(crate) fn is_event_stream(&self) -> bool {
        header::has_content_type(self.headers, "text/event-stream")
    }
}

impl fmt::Debug for ResponseView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseView")
            .field("status", &self.status)
            .finish_non_exhaustive()
    }
}
