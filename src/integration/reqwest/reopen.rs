//! Carries a body that can be opened again through `reqwest::Body`, which has no way to give back
//! what it wraps.
//!
//! The only value that can come out whole is an error. So during [`unwrap`] the body fails one poll
//! with an error that holds its `Source`. Each `reqwest::Body` wraps that error once, so exactly
//! one wrapper proves that no middleware has put its own body around ours. Reopening would bypass
//! such a body.

use std::cell::Cell;
use std::error::Error as StdError;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::{BodyExt, BodyStream};

use crate::body::{Body, SizedStream, Source};
use crate::error::BoxError;

/// How far [`unwrap`] has come.
#[derive(Clone, Copy, PartialEq)]
enum Probe {
    Off,
    /// `unwrap` is calling `size_hint`, which has no side effect, to see whether a [`Wrapped`] is
    /// inside.
    Looking,
    Found,
    HandedOver,
}

thread_local! {
    static PROBE: Cell<Probe> = const { Cell::new(Probe::Off) };
}

pub(super) fn wrap(body: Body) -> reqwest::Body {
    match body.source() {
        Some(_) => reqwest::Body::wrap(Wrapped(body)),
        None => reqwest::Body::wrap(body),
    }
}

/// The body that [`wrap`] was given if that can be opened again, and otherwise a plain stream.
pub(super) fn unwrap(mut body: reqwest::Body) -> Body {
    let probing = Probing::start();
    let bytes_left = body.size_hint().exact();
    if PROBE.get() != Probe::Found {
        return Body::new(body);
    }
    let mut first = body.frame().now_or_never().flatten();
    if let (Some(Err(error)), Probe::HandedOver) = (&first, PROBE.get()) {
        if let Some(Handover(source)) = error.source().and_then(|cause| cause.downcast_ref()) {
            return Body::reading(source.clone());
        }
        // A wrapper that has ended because of the error must not pass for an empty body.
        first = first.filter(|_| body.is_end_stream());
    }
    drop(probing);
    let frames = stream::iter(first).chain(BodyStream::new(body));
    Body::new(SizedStream { frames, bytes_left })
}

struct Probing;

impl Probing {
    fn start() -> Self {
        PROBE.set(Probe::Looking);
        Self
    }
}

impl Drop for Probing {
    fn drop(&mut self) {
        PROBE.set(Probe::Off);
    }
}

struct Wrapped(Body);

impl http_body::Body for Wrapped {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if PROBE.get() == Probe::Found
            && let Some(source) = self.0.source()
        {
            PROBE.set(Probe::HandedOver);
            return Poll::Ready(Some(Err(Handover(source.clone()).into())));
        }
        Pin::new(&mut self.0).poll_frame(cx).map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if PROBE.get() == Probe::Looking {
            PROBE.set(Probe::Found);
        }
        self.0.size_hint()
    }
}

struct Handover(Source);

impl fmt::Display for Handover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a body that can be opened again was wrapped before it reached the layers")
    }
}

impl fmt::Debug for Handover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl StdError for Handover {}
