//! tonic's request body, which is a stream even for a unary call.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tonic::Status;

use crate::body::{Body, Replay, ReplayBody};

type Item = Option<Result<Frame<Bytes>, Status>>;

impl ReplayBody for tonic::body::Body {
    type Sent = Self;

    fn into_replay(self) -> Replay<Self> {
        let body = KnownEnd {
            ended: http_body::Body::is_end_stream(&self),
            next: None,
            source: self,
        };
        Replay::streamed(Body::new(body), Self::new)
    }
}

/// Reads one frame ahead, without waiting, so that the last frame is known to be the last.
///
/// tonic's body does not report `is_end_stream` after its last frame. A unary message would then
/// look like an open stream until the server had read it all: the attempt timeout would not start,
/// and one larger than the replay cap could not be retried.
struct KnownEnd {
    source: tonic::body::Body,
    next: Item,
    ended: bool,
}

impl KnownEnd {
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Item> {
        if self.ended {
            return Poll::Ready(None);
        }
        let frame = ready!(http_body::Body::poll_frame(Pin::new(&mut self.source), cx));
        self.ended = !matches!(frame, Some(Ok(_)));
        Poll::Ready(frame)
    }
}

impl http_body::Body for KnownEnd {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Item> {
        let frame = match self.next.take() {
            None => ready!(self.poll_source(cx)),
            read_ahead => read_ahead,
        };
        if let Poll::Ready(next) = self.poll_source(cx) {
            self.next = next;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.ended && self.next.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let held = self.next.iter().flatten().filter_map(Frame::data_ref);
        self.source.size_hint() + SizeHint::with_exact(held.map(|data| data.len() as u64).sum())
    }
}
