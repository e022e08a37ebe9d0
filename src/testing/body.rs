use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use tokio::time::{Sleep, sleep};

use super::fault::Fault;

/// One step of a scripted body.
#[derive(Clone)]
pub(super) enum Part {
    Data(Bytes),
    Pause(Duration),
    Stall,
    Break(Fault),
}

/// The body of a scripted [`Reply`](super::Reply).
///
/// Its length is known in advance only if it has no pauses, trailers or faults.
#[derive(Default)]
pub struct ReplyBody {
    parts: VecDeque<Part>,
    trailers: Option<HeaderMap>,
    pause: Option<Pin<Box<Sleep>>>,
}

impl ReplyBody {
    pub(super) fn new(parts: Vec<Part>, trailers: HeaderMap) -> Self {
        Self {
            parts: parts.into(),
            trailers: Some(trailers).filter(|trailers| !trailers.is_empty()),
            pause: None,
        }
    }

    pub(super) fn trailers(&self) -> Option<&HeaderMap> {
        self.trailers.as_ref()
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        loop {
            match this.parts.front().cloned() {
                None => return Poll::Ready(this.trailers.take().map(Frame::trailers).map(Ok)),
                Some(Part::Stall) => return Poll::Pending,
                Some(Part::Break(fault)) => return Poll::Ready(Some(Err(fault.into()))),
                Some(Part::Data(data)) => {
                    this.parts.pop_front();
                    return Poll::Ready(Some(Ok(Frame::data(data))));
                }
                Some(Part::Pause(length)) => {
                    let pause = this.pause.get_or_insert_with(|| Box::pin(sleep(length)));
                    ready!(pause.as_mut().poll(cx));
                    this.pause = None;
                    this.parts.pop_front();
                }
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.parts.is_empty() && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let lengths = self.parts.iter().map(|part| match part {
            Part::Data(data) => Some(data.len() as u64),
            _ => None,
        });
        match (lengths.sum(), &self.trailers) {
            (Some(length), None) => SizeHint::with_exact(length),
            _ => SizeHint::new(),
        }
    }
}

impl fmt::Debug for ReplyBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyBody").finish_non_exhaustive()
    }
}
