//! Reads the start of a response body without taking it from the caller.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::boxed::Body;
use super::response::ResponseBody;
use super::retyped::Polled;
use crate::error::{BoxError, Error, Fault};

/// The frames read so far, then the rest of the body.
pub(crate) struct ReadAhead {
    frames: VecDeque<Result<Frame<Bytes>, Error>>,
    bytes: usize,
    /// `None` once it has ended.
    rest: Option<Body>,
    grpc: bool,
}

impl ReadAhead {
    /// Leaves an empty body in place of `body`. [`into_body`](Self::into_body) makes the one to put
    /// back.
    pub(crate) fn take<B>(body: &mut ResponseBody<B>) -> Self
    where
        B: http_body::Body + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let grpc = body.is_grpc();
        let rest = Some(Body::new(std::mem::take(body))).filter(|rest| !rest.is_end_stream());
        Self {
            frames: VecDeque::new(),
            bytes: 0,
            rest,
            grpc,
        }
    }

    pub(crate) fn into_body<B>(self) -> ResponseBody<B> {
        let grpc = self.grpc;
        ResponseBody::boxed(Body::new(self), grpc)
    }

    /// Reads one more chunk, unless the body ends, is past `max_bytes`, or is silent until `limit`.
    pub(crate) async fn read(&mut self, max_bytes: usize, limit: Instant) -> Option<Bytes> {
        let rest = self.rest.as_mut().filter(|_| self.bytes <= max_bytes)?;
        let frame = timeout_at(limit, rest.frame()).await.ok()?;
        let chunk = frame
            .as_ref()
            .and_then(|frame| frame.as_ref().ok()?.data_ref())
            .cloned();
        if chunk.is_none() || rest.is_end_stream() {
            self.rest = None;
        }
        self.bytes += chunk.as_ref().map_or(0, Bytes::len);
        self.frames.extend(frame);
        chunk
    }

    pub(crate) fn error(&self) -> Option<&Error> {
        self.frames.back()?.as_ref().err()
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.rest.is_none() && self.error().is_none()
    }

    /// Drops what has not been read, freeing its connection. The body then ends in an error.
    pub(crate) fn abandon_rest(&mut self) {
        let why = "only the start of this response was kept while waiting to retry";
        self.fail(Fault::Abandoned(why));
    }

    /// Drops what has not been read, if anything, and ends the body with this error in its place.
    pub(crate) fn fail(&mut self, fault: Fault) {
        if self.rest.take().is_some() {
            self.frames.push_back(Err(Error::new(fault)));
        }
    }
}

impl http_body::Body for ReadAhead {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        if let Some(frame) = self.frames.pop_front() {
            self.bytes -= frame
                .as_ref()
                .ok()
                .and_then(Frame::data_ref)
                .map_or(0, Bytes::len);
            return Poll::Ready(Some(frame));
        }
        self.rest
            .as_mut()
            .map_or(Poll::Ready(None), |rest| Pin::new(rest).poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.frames.is_empty() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        // An exact size would let a proxy pass a broken body on as a whole one.
        let rest = match &self.rest {
            Some(rest) => rest.size_hint(),
            None if self.error().is_some() => SizeHint::new(),
            None => SizeHint::with_exact(0),
        };
        let mut whole = SizeHint::new();
        whole.set_lower(rest.lower().saturating_add(self.bytes as u64));
        if let Some(upper) = rest.upper() {
            whole.set_upper(upper.saturating_add(self.bytes as u64));
        }
        whole
    }
}
