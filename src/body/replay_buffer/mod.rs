//! Buffers a streamed request body while it is sent, so that later attempts can send it again.

mod reservation;
#[cfg(test)]
mod tests;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as _, Frame, SizeHint};
use parking_lot::Mutex;

use self::reservation::Reservation;
use super::boxed::Body;
use super::retyped::Polled;
use super::upload::Upload;
use crate::error::{Error, Fault};

/// The lowest value of the limit on buffered chunks. Their number is limited because each costs
/// memory besides its bytes.
const MIN_CHUNKS: usize = 1024;

/// A handle from which attempts get their [`Cursor`]s. Buffering stops when the last one is dropped.
pub(super) struct ReplayBuffer(Arc<Mutex<SharedState>>);

struct SharedState {
    /// The caller's body, or `None` once it has ended.
    source: Option<Body>,
    chunks: Vec<Bytes>,
    trailers: Option<HeaderMap>,
    buffered_bytes: usize,
    cap: usize,
    reservation: Reservation,
    /// Nothing is missing from the start, and the source has not failed.
    replayable: bool,
    /// The id of the one cursor that may read an unfinished source. Earlier cursors get an error.
    reader: u32,
    reader_waker: Option<Waker>,
    handles: u32,
    size: SizeHint,
}

impl ReplayBuffer {
    pub(super) fn new(source: Body) -> Self {
        Self(Arc::new(Mutex::new(SharedState {
            size: source.size_hint(),
            source: Some(source),
            chunks: Vec::new(),
            trailers: None,
            buffered_bytes: 0,
            cap: 0,
            reservation: Reservation::default(),
            replayable: true,
            reader: 0,
            reader_waker: None,
            handles: 1,
        })))
    }

    /// Another handle, which keeps up to `cap` bytes.
    pub(super) fn share(&self, cap: usize) -> Self {
        let mut state = self.0.lock();
        state.handles += 1;
        state.cap = state.cap.max(cap);
        Self(self.0.clone())
    }

    pub(super) fn is_replayable(&self) -> bool {
        self.0.lock().replayable
    }

    pub(super) fn is_complete(&self) -> bool {
        self.0.lock().is_complete()
    }

    /// Invalidates the current cursor, which could otherwise read past the cap before the next
    /// attempt starts. Does nothing and returns false if the body can no longer be replayed.
    pub(super) fn rewind(&self) -> bool {
        let mut state = self.0.lock();
        if !state.replayable {
            return false;
        }
        state.reader += 1;
        let waker = state.reader_waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
        true
    }

    pub(super) fn cursor(&self) -> (Cursor, Upload) {
        let upload = Upload::default();
        let id = self.0.lock().reader;
        let cursor = Cursor {
            state: self.0.clone(),
            id,
            next: 0,
            sent: 0,
            ended: false,
            upload: upload.clone(),
        };
        (cursor, upload)
    }
}

impl Drop for ReplayBuffer {
    fn drop(&mut self) {
        self.0.lock().handles -= 1;
    }
}

impl SharedState {
    fn is_complete(&self) -> bool {
        self.replayable && self.source.is_none()
    }

    /// Reads the source's next chunk, and stores its trailers when they come.
    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Error>>> {
        let Some(source) = &mut self.source else {
            return Poll::Ready(None);
        };
        let Poll::Ready(frame) = Pin::new(&mut *source).poll_frame(cx) else {
            self.reader_waker = Some(cx.waker().clone());
            return Poll::Pending;
        };
        match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(chunk))) => {
                if source.is_end_stream() {
                    self.source = None;
                }
                self.keep(&chunk);
                return Poll::Ready(Some(Ok(chunk)));
            }
            Some(Ok(Err(trailers))) => self.trailers = trailers.into_trailers().ok(),
            Some(Err(error)) => {
                self.discard();
                self.reader += 1;
                return Poll::Ready(Some(Err(error)));
            }
            None => {}
        }
        self.source = None;
        Poll::Ready(None)
    }

    fn keep(&mut self, chunk: &Bytes) {
        self.buffered_bytes = self.buffered_bytes.saturating_add(chunk.len());
        // A body that is a single chunk was in memory all along, so the cap saves nothing.
        let in_memory = self.chunks.is_empty() && self.source.is_none();
        let fits = self.buffered_bytes <= self.cap
            && self.chunks.len() < MIN_CHUNKS.max(self.cap / size_of::<Bytes>());
        let wanted = self.replayable && self.handles > 0;
        let size = chunk.len() + size_of::<Bytes>();
        if wanted && (in_memory || (fits && self.reservation.grow(size, self.cap))) {
            self.chunks.push(chunk.clone());
        } else {
            self.discard();
        }
    }

    fn discard(&mut self) {
        self.replayable = false;
        self.chunks = Vec::new();
        self.reservation = Reservation::default();
    }
}

/// One attempt's body: first the buffered chunks, then the rest of the source.
pub(super) struct Cursor {
    state: Arc<Mutex<SharedState>>,
    id: u32,
    next: usize,
    sent: u64,
    ended: bool,
    upload: Upload,
}

impl Cursor {
    fn poll_shared(&mut self, cx: &mut Context<'_>) -> Polled {
        let mut state = self.state.lock();
        if self.id != state.reader && !state.is_complete() {
            let why = "the upload was abandoned for a later attempt";
            return Poll::Ready(Some(Err(Error::new(Fault::Abandoned(why)))));
        }
        let chunk = match state.chunks.get(self.next) {
            Some(chunk) => Some(chunk.clone()),
            None => ready!(state.poll_source(cx))
                .transpose()
                .inspect_err(|_| self.upload.fail())?,
        };
        let Some(chunk) = chunk else {
            self.ended = true;
            return Poll::Ready(
                state
                    .trailers
                    .clone()
                    .map(|trailers| Ok(Frame::trailers(trailers))),
            );
        };
        self.next += 1;
        self.sent += chunk.len() as u64;
        self.ended =
            state.source.is_none() && state.trailers.is_none() && self.next >= state.chunks.len();
        self.upload.took(chunk.len() as u64);
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }
}

impl http_body::Body for Cursor {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        if self.ended {
            return Poll::Ready(None);
        }
        let polled = self.poll_shared(cx);
        if polled.is_pending() {
            self.upload.starve();
        } else if self.ended {
            self.upload.end();
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.ended
    }

    fn size_hint(&self) -> SizeHint {
        let whole = &self.state.lock().size;
        let mut left = SizeHint::new();
        left.set_lower(whole.lower().saturating_sub(self.sent));
        if let Some(upper) = whole.upper() {
            left.set_upper(upper.saturating_sub(self.sent));
        }
        left
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.upload.end();
    }
}
