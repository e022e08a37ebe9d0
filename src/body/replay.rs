//! How each type of request body is sent more than once.

use std::fmt;

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use http_body::Body as _;
use http_body_util::combinators::{BoxBody, UnsyncBoxBody};
use http_body_util::{BodyExt, Empty, Full};

use super::boxed::Body;
use super::retyped::{Packed, Restored};
use super::tape::Tape;
use super::upload::Upload;

/// A request body that the layers can send again and time while it uploads.
///
/// Implemented for `Full`, `Empty`, `String`, `()`, `BoxBody`, `UnsyncBoxBody`, hyper's `Incoming`,
/// [`Body`] and, with their features, the bodies of tonic, axum and reqwest. Wrap any other body
/// in [`Body::new`], or implement this trait with one of [`Replay`]'s constructors.
///
/// ```compile_fail,E0277
/// # use tower::{Layer, ServiceExt};
/// # let client = tower_steady::ResilienceLayer::new().layer(tower_steady::testing::Upstream::new([200]));
/// let request = http::Request::new(http_body_util::Limited::new(String::new(), 1024));
/// let response = client.oneshot(request); // `Limited<String>` cannot be sent again
/// ```
///
/// ```
/// # use tower::{Layer, ServiceExt};
/// # let client = tower_steady::ResilienceLayer::new().layer(tower_steady::testing::Upstream::new([200]));
/// # let request = http::Request::new(http_body_util::Limited::new(String::new(), 1024));
/// let response = client.oneshot(request.map(tower_steady::Body::new));
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent again as a request body",
    label = "unsupported request body",
    note = "for the body of tonic, axum or reqwest, turn on tower-steady's feature of that name in Cargo.toml",
    note = "wrap any other body, as in `request.map(tower_steady::Body::new)`, and give the client that body type"
)]
pub trait ReplayBody: Send + Sized + 'static {
    /// The body type that the inner service receives. It is `Self`, except that `Incoming`, which
    /// only hyper can construct, becomes [`Body`].
    type Sent: Send + 'static;

    /// Says how the body is replayed.
    fn into_replay(self) -> Replay<Self::Sent>;
}

/// A request body together with the way to send it again.
pub struct Replay<B>(Kind<B>);

enum Kind<B> {
    /// On its way through a layer that never repeats or times it.
    Opaque(B),
    /// In memory, but of a type that cannot be copied.
    Whole {
        bytes: Full<Bytes>,
        rebuild: fn(Body) -> B,
    },
    Memory {
        body: B,
        len: u64,
        copy: fn(&B) -> B,
        read: fn(B) -> Option<Bytes>,
    },
    Stream {
        tape: Tape,
        rebuild: fn(Body) -> B,
    },
}

impl<B> Replay<B> {
    /// For a body that is all in memory; `copy` makes one for each attempt.
    #[inline]
    pub fn in_memory(body: B, copy: fn(&B) -> B) -> Self
    where
        B: http_body::Body,
    {
        let len = body.size_hint().lower();
        let read = |body: B| Some(body.collect().now_or_never()?.ok()?.to_bytes());
        Self(Kind::Memory {
            body,
            len,
            copy,
            read,
        })
    }

    /// For a stream, which is recorded as it is sent; `rebuild` turns each attempt's stream back
    /// into the body type.
    pub fn streamed(body: Body, rebuild: fn(Body) -> B) -> Self {
        let bytes = match body.in_memory() {
            Some(bytes) => bytes.clone(),
            None if body.is_end_stream() => Full::default(),
            None => {
                let tape = Tape::new(body);
                return Self(Kind::Stream { tape, rebuild });
            }
        };
        Self(Kind::Whole { bytes, rebuild })
    }

    pub(crate) fn opaque(body: B) -> Self {
        Self(Kind::Opaque(body))
    }

    /// A spare for another attempt. From now on a stream is recorded, up to `cap` bytes.
    #[inline]
    pub(crate) fn spare(&self, cap: usize) -> Option<Self> {
        Some(Self(match &self.0 {
            Kind::Opaque(_) => return None,
            Kind::Whole { bytes, rebuild } => Kind::Whole {
                bytes: bytes.clone(),
                rebuild: *rebuild,
            },
            Kind::Memory {
                body,
                len,
                copy,
                read,
            } => Kind::Memory {
                body: copy(body),
                len: *len,
                copy: *copy,
                read: *read,
            },
            Kind::Stream { tape, rebuild } => Kind::Stream {
                tape: tape.share(cap),
                rebuild: *rebuild,
            },
        }))
    }

    /// The same bytes for a service that takes this crate's body type.
    pub(crate) fn into_any(self) -> Option<Replay<Body>> {
        let rebuild = |body| body;
        Some(Replay(match self.0 {
            Kind::Opaque(_) => return None,
            Kind::Whole { bytes, .. } => Kind::Whole { bytes, rebuild },
            Kind::Memory { body, read, .. } => Kind::Whole {
                bytes: read(body)?.into(),
                rebuild,
            },
            Kind::Stream { tape, .. } => Kind::Stream { tape, rebuild },
        }))
    }

    fn tape(&self) -> Option<&Tape> {
        match &self.0 {
            Kind::Stream { tape, .. } => Some(tape),
            _ => None,
        }
    }

    pub(crate) fn is_replayable(&self) -> bool {
        self.tape().is_none_or(Tape::is_replayable)
    }

    /// Whether all of it is at hand, so that several attempts can send it at once.
    pub(crate) fn is_complete(&self) -> bool {
        self.tape().is_none_or(Tape::is_complete)
    }

    /// Takes the body back from the attempt that is sending it, if it can still be replayed.
    pub(crate) fn rewind(&self) -> bool {
        self.tape().is_none_or(Tape::rewind)
    }

    /// Its length, if it is known to be in memory.
    #[inline]
    pub(crate) fn len_in_memory(&self) -> Option<u64> {
        match self.0 {
            Kind::Whole { ref bytes, .. } => bytes.size_hint().exact(),
            Kind::Memory { len, .. } => Some(len),
            Kind::Opaque(_) | Kind::Stream { .. } => None,
        }
    }

    #[inline]
    pub(crate) fn send(self) -> (B, Option<Upload>) {
        match self.0 {
            Kind::Opaque(body) | Kind::Memory { body, .. } => (body, None),
            Kind::Whole { bytes, rebuild } => (rebuild(bytes.into()), None),
            Kind::Stream { tape, rebuild } => {
                let (cursor, upload) = tape.cursor();
                (rebuild(Body::new(cursor)), Some(upload))
            }
        }
    }
}

impl<B> fmt::Debug for Replay<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").finish_non_exhaustive()
    }
}

impl<D: Buf + Clone + Send + 'static> ReplayBody for Full<D> {
    type Sent = Self;

    #[inline]
    fn into_replay(self) -> Replay<Self> {
        Replay::in_memory(self, Self::clone)
    }
}

impl<D: Send + 'static> ReplayBody for Empty<D> {
    type Sent = Self;

    fn into_replay(self) -> Replay<Self> {
        Replay::streamed(Body::empty(), |_| Self::default())
    }
}

impl ReplayBody for () {
    type Sent = Self;

    fn into_replay(self) -> Replay<Self> {
        Replay::streamed(Body::empty(), |_| Self::default())
    }
}

/// The client takes ownership of a `String`, so this is the one body that has to be copied.
impl ReplayBody for String {
    type Sent = Self;

    fn into_replay(self) -> Replay<Self> {
        Replay::in_memory(self, Self::clone)
    }
}

impl ReplayBody for Body {
    type Sent = Self;

    fn into_replay(self) -> Replay<Self> {
        Replay::streamed(self, |body| body)
    }
}

impl ReplayBody for hyper::body::Incoming {
    type Sent = Body;

    fn into_replay(self) -> Replay<Body> {
        Body::new(self).into_replay()
    }
}

impl<E: Send + 'static> ReplayBody for BoxBody<Bytes, E> {
    type Sent = Self;

    fn into_replay(self) -> Replay<Self> {
        Replay::streamed(Body::new(self.map_err(Packed::new)), |body| {
            Restored::new(body).boxed()
        })
    }
}

impl<E: Send + 'static> ReplayBody for UnsyncBoxBody<Bytes, E> {
    type Sent = Self;

    fn into_replay(self) -> Replay<Self> {
        Replay::streamed(Body::new(self.map_err(Packed::new)), |body| {
            Restored::new(body).boxed_unsync()
        })
    }
}
