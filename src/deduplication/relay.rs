//! Passes a streamed answer on to its first caller while it is being recorded.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::body::Body;
use crate::error::BoxError;

pub(super) enum Piece {
    /// With the room that it takes until the caller reads it.
    Frame(Frame<Bytes>, Option<OwnedSemaphorePermit>),
    /// How the body goes on once the store has been told.
    Rest(Result<Body, BoxError>),
}

pub(super) type Sender = mpsc::UnboundedSender<Piece>;

/// A body that gives the pieces sent to it. The queue is bounded by the limits on a recording.
pub(super) fn channel() -> (Sender, Body) {
    let (sender, pieces) = mpsc::unbounded_channel();
    (sender, Body::new(Relay { pieces, rest: None }))
}

struct Relay {
    pieces: mpsc::UnboundedReceiver<Piece>,
    rest: Option<Body>,
}

impl http_body::Body for Relay {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        loop {
            if let Some(rest) = &mut self.rest {
                return Pin::new(rest).poll_frame(cx).map_err(Into::into);
            }
            let piece = ready!(self.pieces.poll_recv(cx));
            // A stream that was cut short must not look complete.
            let cut_short = || Piece::Rest(Err("the response body was cut short".into()));
            match piece.unwrap_or_else(cut_short) {
                Piece::Frame(frame, _room) => return Poll::Ready(Some(Ok(frame))),
                Piece::Rest(rest) => self.rest = Some(rest?),
            }
        }
    }
}
