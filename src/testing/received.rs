use std::pin::pin;
use std::{fmt, io};

use bytes::{BufMut, Bytes, BytesMut};
use http::request::Parts;
use http::{HeaderMap, Method, Uri, Version};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::Instant;

use crate::error::BoxError;

/// A request as an [`Upstream`](super::Upstream) saw it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Received {
    /// When its head arrived, on Tokio's clock.
    pub at: Instant,
    /// The method.
    pub method: Method,
    /// The URI. Over HTTP/1.1 it has only the path and query.
    pub uri: Uri,
    /// The HTTP version.
    pub version: Version,
    /// The headers.
    pub headers: HeaderMap,
    /// The body. It is empty unless the upstream read it to its end.
    pub body: Bytes,
    /// The trailers.
    pub trailers: HeaderMap,
    /// Whether it took effect: see [`Reply::processed`](super::Reply::processed).
    pub processed: bool,
}

impl Received {
    /// The first value of a header, if there is one and it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(super) fn new(head: Parts) -> Self {
        Self {
            at: Instant::now(),
            method: head.method,
            uri: head.uri,
            version: head.version,
            headers: head.headers,
            body: Bytes::new(),
            trailers: HeaderMap::new(),
            processed: false,
        }
    }

    pub(super) async fn read<B>(&mut self, body: B) -> io::Result<()>
    where
        B: Body<Error: Into<BoxError>>,
    {
        let mut body = pin!(body);
        let mut bytes = BytesMut::new();
        while let Some(frame) = body.frame().await {
            match frame.map_err(io::Error::other)?.into_data() {
                Ok(data) => bytes.put(data),
                Err(frame) => self.trailers = frame.into_trailers().unwrap_or_default(),
            }
        }
        self.body = bytes.freeze();
        Ok(())
    }
}

impl fmt::Debug for Received {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Received")
            .field("at", &self.at)
            .field("method", &self.method)
            .field("body_length", &self.body.len())
            .field("processed", &self.processed)
            .finish_non_exhaustive()
    }
}
