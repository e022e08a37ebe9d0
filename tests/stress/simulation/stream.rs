//! Scripted bodies, for requests and responses alike.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::time::{Sleep, sleep};
use tower_steady::Body;

use super::dice::Dice;
use super::gauge::Held;

#[derive(Clone, Debug)]
enum Piece {
    Data(Bytes),
    Pause(Duration),
    Trailers,
    Fail,
    Stall,
}

#[derive(Clone, Debug, Default)]
pub struct Stream {
    pieces: VecDeque<Piece>,
    announces_end: bool,
}

impl Stream {
    pub fn random(dice: &mut Dice) -> Self {
        let mut pieces: VecDeque<_> = (0..dice.roll(0..=5))
            .map(|_| match dice.percent(70) {
                true => Piece::Data(dice.bytes(24).into()),
                false => Piece::Pause(dice.millis(1..=30)),
            })
            .collect();
        let endings = [Piece::Trailers, Piece::Trailers, Piece::Fail, Piece::Stall];
        pieces.extend(dice.maybe(30, |dice| dice.pick(&endings)));
        Self {
            pieces,
            announces_end: dice.percent(50),
        }
    }

    pub fn of(bytes: impl Into<Bytes>) -> Self {
        Self {
            pieces: [Piece::Data(bytes.into())].into(),
            announces_end: true,
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let chunks = self.pieces.iter().filter_map(|piece| match piece {
            Piece::Data(chunk) => Some(&chunk[..]),
            _ => None,
        });
        chunks.collect::<Vec<_>>().concat()
    }

    /// Whether a reader of this stream could truly have seen `seen`.
    pub fn explains(&self, seen: &Seen) -> bool {
        let whole = match self.pieces.back() {
            Some(Piece::Fail | Piece::Stall) => false,
            last => {
                seen.bytes == self.bytes() && seen.trailers == matches!(last, Some(Piece::Trailers))
            }
        };
        self.bytes().starts_with(&seen.bytes) && (whole || !seen.ended)
    }

    /// The body keeps `held` until it ends or is dropped.
    pub fn play(&self, held: Held) -> Body {
        Body::new(Playing {
            rest: self.clone(),
            pause: None,
            held: Some(held),
        })
    }
}

struct Playing {
    rest: Stream,
    pause: Option<Pin<Box<Sleep>>>,
    held: Option<Held>,
}

impl http_body::Body for Playing {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let frame = loop {
            if let Some(pause) = &mut self.pause {
                ready!(pause.as_mut().poll(cx));
                self.pause = None;
            }
            match self.rest.pieces.pop_front() {
                Some(Piece::Pause(length)) => self.pause = Some(Box::pin(sleep(length))),
                Some(Piece::Stall) => self.pause = Some(Box::pin(sleep(Duration::MAX))),
                Some(Piece::Data(chunk)) => break Some(Ok(Frame::data(chunk))),
                Some(Piece::Trailers) => break Some(Ok(Frame::trailers(trailers()))),
                Some(Piece::Fail) => break Some(Err(io::ErrorKind::UnexpectedEof.into())),
                None => break None,
            }
        };
        if self.rest.pieces.is_empty() {
            self.held = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.rest.announces_end && self.rest.pieces.is_empty() && self.pause.is_none()
    }
}

fn trailers() -> HeaderMap {
    HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())])
}

/// What the reader of a body got.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub bytes: Vec<u8>,
    pub trailers: bool,
    pub ended: bool,
    pub broke: bool,
}

impl Seen {
    /// Reads up to `frames` frames, and shows each step to `note`, since the read may be dropped.
    pub async fn read(body: &mut Body, frames: u32, mut note: impl FnMut(&Self)) -> Self {
        let mut seen = Self::default();
        for _ in 0..frames {
            match body.frame().await.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(chunk))) => seen.bytes.extend(chunk),
                Some(Ok(Err(frame))) => seen.trailers = frame.trailers_ref() == Some(&trailers()),
                Some(Err(_)) => seen.broke = true,
                None => seen.ended = true,
            }
            seen.ended |= !seen.broke && http_body::Body::is_end_stream(body);
            note(&seen);
            if seen.ended || seen.broke {
                break;
            }
        }
        seen
    }
}
