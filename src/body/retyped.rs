//! Carries a body into this crate's data and error types, and back out to its own.

use std::any::Any;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use pin_project::pin_project;

use crate::error::{BoxError, Error, Fault};

pub(super) type Polled<E = Error> = Poll<Option<Result<Frame<Bytes>, E>>>;

/// Gives the value back unless the two types are the same.
pub(crate) fn cast<From: 'static, To: 'static>(value: From) -> Result<To, From> {
    let mut slot = Some(value);
    let taken = (&mut slot as &mut dyn Any)
        .downcast_mut::<Option<To>>()
        .and_then(Option::take);
    taken.ok_or_else(|| slot.expect("a value of another type is left in place"))
}

/// Polls any body for `Bytes`, which copies nothing when its data is already `Bytes`.
#[inline(always)]
pub(super) fn poll_normalized<B>(body: Pin<&mut B>, cx: &mut Context<'_>) -> Polled
where
    B: Body + 'static,
    B::Error: Into<BoxError>,
{
    let mut polled = body.poll_frame(cx);
    // If `B` already has our data and error types, as with stacked layers, skip the conversion. The
    // check is resolved at compile time.
    if let Some(ours) = (&mut polled as &mut dyn Any).downcast_mut() {
        return std::mem::replace(ours, Poll::Pending);
    }
    polled
        .map_ok(|frame| frame.map_data(|mut data| data.copy_to_bytes(data.remaining())))
        .map_err(|error| Error::wrapping(Fault::BodyBroken, error.into()))
}

#[pin_project]
pub(super) struct Normalized<B>(#[pin] pub(super) B);

impl<B> Body for Normalized<B>
where
    B: Body + 'static,
    B::Error: Into<BoxError>,
{
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        poll_normalized(self.project().0, cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

/// An error of any type, packed for [`Restored`] to unpack.
pub(super) struct AnyError<E>(Mutex<E>);

impl<E> AnyError<E> {
    pub(super) fn new(error: E) -> Self {
        Self(Mutex::new(error))
    }
}

impl<E> fmt::Display for AnyError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(std::any::type_name::<E>())
    }
}

impl<E> fmt::Debug for AnyError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<E> std::error::Error for AnyError<E> {}

/// Converts a body's errors back to their original type `E`.
pub(super) struct Restored<B, E>(B, PhantomData<fn() -> E>);

impl<B, E> Restored<B, E> {
    pub(super) fn new(body: B) -> Self {
        Self(body, PhantomData)
    }
}

impl<B: Body<Data = Bytes, Error = Error> + Unpin, E: 'static> Body for Restored<B, E> {
    type Data = Bytes;
    type Error = E;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled<E> {
        match ready!(Pin::new(&mut self.0).poll_frame(cx)).transpose() {
            Ok(frame) => Poll::Ready(frame.map(Ok)),
            // If `E` cannot hold the error, as with `Infallible`, stay pending until the connection
            // drops the body. Ending it would pass half a body off as whole.
            Err(error) => {
                unpack(error).map_or(Poll::Pending, |error| Poll::Ready(Some(Err(error))))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

fn unpack<E: 'static>(error: Error) -> Option<E> {
    let Fault::Abandoned(why) = error.fault() else {
        return Some(
            error
                .into_source()?
                .downcast::<AnyError<E>>()
                .ok()?
                .0
                .into_inner(),
        );
    };
    let forms: [Box<dyn Any>; 3] = [
        Box::new(error),
        Box::new(BoxError::from(why)),
        Box::new(io::Error::other(why)),
    ];
    forms
        .into_iter()
        .find_map(|form| Some(*form.downcast().ok()?))
}
