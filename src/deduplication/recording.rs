//! Reads a response body for the store without holding up a stream to the first caller.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::stream;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::mpsc;

use crate::body::Body;
use crate::error::BoxError;

/// A body that has been read to its end.
pub(super) struct Content {
    pub(super) data: Bytes,
    pub(super) trailers: Option<HeaderMap>,
}

impl From<Bytes> for Content {
    fn from(data: Bytes) -> Self {
        Self {
            data,
            trailers: None,
        }
    }
}

impl Content {
    pub(super) fn into_body(self) -> Body {
        let Some(trailers) = self.trailers else {
            return self.data.into();
        };
        // No size hint: HTTP/1 sends trailers only with a chunked body.
        let frames = [Frame::data(self.data), Frame::trailers(trailers)];
        Body::new(StreamBody::new(stream::iter(frames.map(Ok::<_, BoxError>))))
    }
}

pub(super) enum Recording {
    Complete(Content),
    /// The limit was passed, and this is the unread rest.
    TooLarge(Body),
    Broken(BoxError),
}

/// Reads `body` until it ends or passes `limit`, handing on each frame as it comes.
pub(super) async fn record(
    mut body: Body,
    limit: usize,
    mut on_frame: impl FnMut(Frame<Bytes>),
) -> Recording {
    let mut data = Vec::new();
    let mut trailers = None;
    while let Some(frame) = body.frame().await {
        let frame = match frame {
            Ok(frame) => frame,
            Err(error) => return Recording::Broken(error.into()),
        };
        if let Some(fields) = frame.trailers_ref() {
            trailers = Some(fields.clone());
        }
        let chunk = frame.data_ref().map_or(&[][..], |chunk| chunk);
        if chunk.len() > limit - data.len() {
            on_frame(frame);
            return Recording::TooLarge(body);
        }
        data.extend_from_slice(chunk);
        on_frame(frame);
    }
    Recording::Complete(Content {
        data: data.into(),
        trailers,
    })
}

pub(super) enum Piece {
    Frame(Frame<Bytes>),
    /// How the body goes on once the store has been told.
    End(Recording),
}

/// A body that gives the pieces sent to it. The queue is bounded by the limit on a recording.
pub(super) fn relay() -> (mpsc::UnboundedSender<Piece>, Body) {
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
            let cut_short =
                || Piece::End(Recording::Broken("the response body was cut short".into()));
            match piece.unwrap_or_else(cut_short) {
                Piece::Frame(frame) => return Poll::Ready(Some(Ok(frame))),
                Piece::End(Recording::Complete(_)) => self.rest = Some(Body::empty()),
                Piece::End(Recording::TooLarge(rest)) => self.rest = Some(rest),
                Piece::End(Recording::Broken(error)) => return Poll::Ready(Some(Err(error))),
            }
        }
    }
}
