use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;

use super::retyped::Normalized;
use crate::error::{BoxError, Error};

/// A body of any kind, in memory or streamed.
///
/// Use it as the body type of a client that sends both kinds, or to send a type that is not a
/// [`ReplayBody`](crate::ReplayBody).
///
/// ```
/// use tower_steady::Body;
///
/// let text = Body::from("hello");
/// let other = Body::new(http_body_util::Full::new(&b"any http_body::Body"[..]));
/// ```
pub struct Body(Kind);

enum Kind {
    Whole(Full<Bytes>),
    /// The mutex only makes the body `Sync`, which reqwest requires.
    Stream(Mutex<UnsyncBoxBody<Bytes, Error>>),
}

impl Body {
    /// Wraps any body, keeping its frames and size hint.
    pub fn new<B>(body: B) -> Self
    where
        B: http_body::Body + Send + 'static,
        B::Error: Into<BoxError>,
    {
        if body.is_end_stream() {
            return Self::empty();
        }
        Self(Kind::Stream(Mutex::new(Normalized(body).boxed_unsync())))
    }

    /// A body with nothing in it.
    pub fn empty() -> Self {
        Self(Kind::Whole(Full::default()))
    }

    pub(crate) fn in_memory(&self) -> Option<&Full<Bytes>> {
        match &self.0 {
            Kind::Whole(whole) => Some(whole),
            Kind::Stream(_) => None,
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        match &mut self.0 {
            Kind::Whole(whole) => Pin::new(whole).poll_frame(cx).map_err(Error::from),
            Kind::Stream(stream) => Pin::new(stream.get_mut()).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Whole(whole) => whole.is_end_stream(),
            Kind::Stream(stream) => stream.lock().is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Whole(whole) => whole.size_hint(),
            Kind::Stream(stream) => stream.lock().size_hint(),
        }
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::empty()
    }
}

macro_rules! from_memory {
    ($($source:ty),*) => {$(
        impl From<$source> for Body {
            fn from(bytes: $source) -> Self {
                Self(Kind::Whole(bytes.into()))
            }
        }
    )*};
}

from_memory!(
    Bytes,
    Full<Bytes>,
    String,
    Vec<u8>,
    &'static str,
    &'static [u8]
);

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
