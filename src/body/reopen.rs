//! A request body that each attempt reads afresh from its source, so that none of it is kept.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;

use super::retyped::Polled;
use super::upload::Upload;
use crate::error::{BoxError, Error, Fault};

type Chunks = BoxStream<'static, Result<Bytes, BoxError>>;

/// A way to read the same bytes any number of times.
#[derive(Clone)]
pub(crate) struct Source {
    content: Arc<Content>,
    /// One for each layer above that times the upload.
    uploads: Vec<Upload>,
}

struct Content {
    open: Box<dyn Fn() -> Chunks + Send + Sync>,
    declared_length: Option<u64>,
    /// The declared length, or else that of the first reading to reach the end.
    length: OnceLock<u64>,
    longest_reading: AtomicU64,
}

impl Source {
    pub(super) fn new(
        length: Option<u64>,
        open: impl Fn() -> Chunks + Send + Sync + 'static,
    ) -> Self {
        let content = Content {
            open: Box::new(open),
            declared_length: length,
            length: length.map(OnceLock::from).unwrap_or_default(),
            longest_reading: AtomicU64::new(0),
        };
        Self {
            content: Arc::new(content),
            uploads: Vec::new(),
        }
    }
}

/// The readings of a source by the attempts of one call.
pub(super) struct Readings {
    source: Source,
    started: Mutex<Vec<Upload>>,
}

impl Readings {
    pub(super) fn new(source: Source) -> Self {
        let started = Mutex::default();
        Self { source, started }
    }

    pub(super) fn start(&self) -> (Source, Upload) {
        let (mut source, upload) = (self.source.clone(), Upload::default());
        source.uploads.push(upload.clone());
        self.started.lock().push(upload.clone());
        (source, upload)
    }

    /// Stops the earlier attempts' uploads. A client keeps uploading after an early response, which
    /// would compete with the next attempt.
    pub(super) fn abandon(&self) {
        for upload in self.started.lock().drain(..) {
            upload.abandon();
        }
    }
}

/// One reading of a source, which is opened at the first poll.
pub(super) struct Reader {
    source: Source,
    /// The mutex only makes the body `Sync`.
    chunks: Mutex<Option<Chunks>>,
    read: u64,
    /// The chunk that completes the expected length, held back until the source ends. If the source
    /// has grown, the server then never gets a complete request.
    last_chunk: Option<Bytes>,
    ended: bool,
}

impl Reader {
    pub(super) fn new(source: Source) -> Self {
        Self {
            source,
            chunks: Mutex::new(None),
            read: 0,
            last_chunk: None,
            ended: false,
        }
    }

    /// The source, unless reading has begun.
    pub(super) fn unread_source(&self) -> Option<&Source> {
        self.chunks.lock().is_none().then_some(&self.source)
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Error>> {
        let content = &*self.source.content;
        let chunks = self.chunks.get_mut().get_or_insert_with(&content.open);
        let changed = || Poll::Ready(Err(Error::new(Fault::UploadChanged)));
        while let Some(chunk) = ready!(chunks.poll_next_unpin(cx)) {
            let chunk = chunk.map_err(|error| Error::wrapping(Fault::UploadFailed, error))?;
            self.read += chunk.len() as u64;
            (content.longest_reading).fetch_max(self.read, Ordering::Relaxed);
            match content.length.get() {
                _ if chunk.is_empty() => {}
                Some(length) if self.read > *length => return changed(),
                Some(length) if self.read == *length => self.last_chunk = Some(chunk),
                _ => return Poll::Ready(Ok(Some(chunk))),
            }
        }
        if self.read < content.longest_reading.load(Ordering::Relaxed)
            || self.read != *content.length.get_or_init(|| self.read)
        {
            return changed();
        }
        self.ended = true;
        Poll::Ready(Ok(self.last_chunk.take()))
    }
}

impl http_body::Body for Reader {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        if self.ended {
            return Poll::Ready(None);
        }
        if self.source.uploads.iter().any(Upload::is_abandoned) {
            let why = "the upload was abandoned for a later attempt";
            return Poll::Ready(Some(Err(Error::new(Fault::Abandoned(why)))));
        }
        let polled = self.poll_chunk(cx);
        for upload in &self.source.uploads {
            match &polled {
                Poll::Pending => upload.starve(),
                Poll::Ready(Err(error)) if error.fault() == Fault::UploadChanged => {
                    upload.fail_as_changed()
                }
                Poll::Ready(Err(_)) => upload.fail(),
                Poll::Ready(Ok(Some(chunk))) => upload.took(chunk.len() as u64),
                Poll::Ready(Ok(None)) => {}
            }
            if self.ended {
                upload.end();
            }
        }
        polled.map(Result::transpose).map_ok(Frame::data)
    }

    fn is_end_stream(&self) -> bool {
        self.ended
    }

    fn size_hint(&self) -> SizeHint {
        let held = self.last_chunk.as_ref().map_or(0, Bytes::len) as u64;
        (self.source.content.declared_length).map_or_else(SizeHint::new, |length| {
            SizeHint::with_exact(length.saturating_sub(self.read - held))
        })
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.source.uploads.iter().for_each(Upload::end);
    }
}
