//! reqwest follows a 307 or 308 only with a buffered body, so one must never become a stream.

use std::any::Any;

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::{BodyExt, Full};

use crate::body::{Body, Replay, ReplayBody};
use crate::error::BoxError;

impl ReplayBody for reqwest::Body {
    type Sent = Self;

    fn into_replay(self) -> Replay<Self> {
        let body = match self.as_bytes() {
            Some(_) => take_buffer(self).into(),
            None => Body::new(self),
        };
        Replay::streamed(body, from_ours)
    }
}

/// Converts any body, and knows which types are buffers.
pub(super) fn from_any<B>(body: B) -> reqwest::Body
where
    B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    cast::<_, reqwest::Body>(body)
        .or_else(|body| cast::<_, String>(body).map(Into::into))
        .or_else(|body| cast::<_, Full<Bytes>>(body).map(|body| take_buffer(body).into()))
        .or_else(|body| cast(body).map(from_ours))
        .unwrap_or_else(|body| from_ours(Body::new(body)))
}

fn from_ours(body: Body) -> reqwest::Body {
    match body.in_memory() {
        Some(_) => take_buffer(body).into(),
        None => reqwest::Body::wrap(body),
    }
}

/// A buffer yields all its bytes as one frame, at once and without copying them.
fn take_buffer(mut body: impl http_body::Body<Data = Bytes> + Unpin) -> Bytes {
    let frame = body.frame().now_or_never().flatten();
    frame
        .and_then(|frame| frame.ok()?.into_data().ok())
        .unwrap_or_default()
}

fn cast<From: 'static, To: 'static>(value: From) -> Result<To, From> {
    let mut slot = Some(value);
    let taken = (&mut slot as &mut dyn Any)
        .downcast_mut::<Option<To>>()
        .and_then(Option::take);
    taken.ok_or_else(|| slot.expect("a value of another type is left in place"))
}
