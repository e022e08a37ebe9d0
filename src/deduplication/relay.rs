//! Passes a streamed answer on to its first caller while it is being recorded.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::body::Body;
use crate::error::BoxError;

pub(super) enum Message {
    /// With its share of the memory budget, held until the caller reads it.
    Frame(Frame<Bytes>, Option<OwnedSemaphorePermit>),
    /// The rest of the body, or its error. Sent once the outcome is stored.
    Rest(Result<Body, BoxError>),
}

pub(super) type Sender = mpsc::UnboundedSender<Message>;

/// A body that gives the messages sent to it. The queue is bounded by the limits on a recording.
pub(super) fn channel() -> (Sender, Body) {
    let (sender, messages) = mpsc::unbounded_channel();
    (
        sender,
        Body::new(Relay {
            messages,
            rest: None,
        }),
    )
}

struct Relay {
    messages: mpsc::UnboundedReceiver<Message>,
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
            let message = ready!(self.messages.poll_recv(cx));
            // A stream that was cut short must not look complete.
            let cut_short = || Message::Rest(Err("the response body was cut short".into()));
            match message.unwrap_or_else(cut_short) {
                Message::Frame(frame, _permit) => return Poll::Ready(Some(Ok(frame))),
                Message::Rest(rest) => self.rest = Some(rest?),
            }
        }
    }
}
