//! Detects that a result belongs to a later request than the one given to the inner service.
//!
//! A client or layer below may follow a redirect, or make a call of its own after the write, and
//! return only the second result. If that is a 429 or a failure to connect, a POST that was
//! processed would look safe to retry. The result does not show this, but the timing of drops does,
//! so these parts of the request are wrapped to record when they are dropped:
//!
//! | Part | Is dropped when |
//! |---|---|
//! | the path | hyper's client has the answer, or a redirect replaces the URI |
//! | `Content-Length` or `Content-Type` | it is written, or a redirect turns the request into a GET |
//! | a marker extension | it is written; a clone of it, when a copy of the request is sent or replaced |

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderValue, Response, Uri};
use hyper_util::client::legacy::connect::HttpInfo;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::wakes::{Flags, WakeProbe};
use crate::call::{Pool, Watch};

/// If the first poll ends this long after the request was made, a response may have arrived during
/// it.
const MIN_ROUND_TRIP: Duration = Duration::from_millis(1);

/// The path or the header was dropped by code that this attempt was running.
const PART_DROPPED: u8 = 1;
/// The marker was dropped by code that this attempt was running, or there is none.
const MARKER_GONE: u8 = 2;
/// Something was dropped by another task, which is how a connection writes a request.
const WRITTEN: u8 = 4;
const COPIED: u8 = 8;
const COPY_DROPPED: u8 = 16;
/// The path, the header and the marker were dropped in a row, as the fields of one request are.
const DROPPED_WHOLE: u8 = 32;
/// The header was dropped by code that this attempt was running.
const HEADER_DROPPED: u8 = 64;

thread_local! {
    /// The address of the flags of the attempt that this thread is running.
    static RUNNING: Cell<usize> = const { Cell::new(0) };
    /// The address of the flags of the part that this thread dropped last, and that part's place in
    /// the drop order.
    static LAST_DROPPED: Cell<(usize, u8)> = const { Cell::new((0, 0)) };
    static UNUSED: Pool<Arc<Flags>> = const { Pool::new() };
    static UNUSED_WITH_PROBE: Pool<(Arc<Flags>, Arc<WakeProbe>)> = const { Pool::new() };
}

/// Watches one attempt.
pub(crate) struct RedirectDetector {
    flags: Option<Arc<Flags>>,
    probe: Option<Arc<WakeProbe>>,
    /// The flags before the latest poll. The final poll drops every remaining part, so later flags
    /// mean nothing.
    seen: u8,
    attached: Instant,
    has_waited: bool,
    ended_early: bool,
    /// Every part was dropped before the first `Pending`, as by a client that converts the request
    /// to its own type. A redirect then cannot be seen.
    is_unobservable: bool,
}

impl RedirectDetector {
    #[inline]
    pub(crate) fn attach(head: &mut Parts, watch: Watch, now: Instant) -> Self {
        let (flags, probe) = match watch {
            Watch::Nothing => (None, None),
            Watch::Path => (Some(Pool::take(&UNUSED).unwrap_or_default()), None),
            Watch::Everything => {
                Some(Pool::take(&UNUSED_WITH_PROBE).unwrap_or_else(WakeProbe::with_flags)).unzip()
            }
        };
        if let Some(flags) = &flags {
            watch_parts(head, watch, flags);
        }
        Self {
            probe,
            flags,
            seen: 0,
            attached: now,
            has_waited: false,
            ended_early: false,
            is_unobservable: false,
        }
    }

    /// Runs the inner service's `call`.
    #[inline]
    pub(crate) fn run<T>(&self, code: impl FnOnce() -> T) -> T {
        let _restore = (self.flags.as_ref()).map(|flags| Restore(RUNNING.replace(address(flags))));
        code()
    }

    /// Runs a poll of the inner service's future.
    #[inline]
    pub(crate) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let Some(flags) = &self.flags else {
            return poll(cx);
        };
        let may_be_answered = (self.probe.as_ref()).is_some_and(|it| it.was_woken_by_a_task());
        self.seen = flags.bits.load(Ordering::Acquire);
        if !self.has_waited && self.seen & PART_DROPPED != 0 {
            // Forget what was dropped in the service's `call`, before the first poll.
            self.seen = flags.bits.fetch_and(!PART_DROPPED, Ordering::AcqRel);
        }
        let polled = self.run(|| match &self.probe {
            Some(probe) => poll(&mut Context::from_waker(&probe.waker(cx))),
            None => poll(cx),
        });
        if polled.is_pending() {
            let any_part_left = Arc::strong_count(flags) > 1;
            let mut now = flags.bits.load(Ordering::Acquire);
            if now & (PART_DROPPED | HEADER_DROPPED) != 0 {
                now = (flags.bits).fetch_and(!(PART_DROPPED | HEADER_DROPPED), Ordering::AcqRel);
            }
            // A part that is dropped before the request was sent was only replaced by a layer.
            let was_sent = self.seen & WRITTEN != 0 || now & MARKER_GONE != 0;
            self.ended_early |= self.has_waited && was_sent && now & PART_DROPPED != 0;
            // If the thread was descheduled, the response can arrive during the first poll.
            self.ended_early |= !self.has_waited
                && now & PART_DROPPED != 0
                && (self.seen & MARKER_GONE != 0 || now & WRITTEN != 0)
                && self.attached.elapsed() >= MIN_ROUND_TRIP;
            // A layer's clone of the URI can keep the path alive, so the header's drop is enough if
            // a response may have arrived.
            self.ended_early |= may_be_answered && now & HEADER_DROPPED != 0;
            // A layer built a new request and dropped this one, so the client did not discard it.
            if now & (MARKER_GONE | DROPPED_WHOLE) == MARKER_GONE | DROPPED_WHOLE {
                flags.bits.fetch_and(!DROPPED_WHOLE, Ordering::AcqRel);
            }
            self.is_unobservable |= !self.has_waited && !any_part_left && now & WRITTEN == 0;
            self.has_waited = true;
        }
        polled
    }

    /// Whether the request was finished while the inner future was still pending.
    #[cfg(feature = "reqwest")]
    pub(crate) fn ended_early(&self) -> bool {
        self.ended_early
    }

    /// Whether the result may be that of a second request.
    #[inline]
    pub(crate) fn saw_another_request(&self) -> bool {
        self.ended_early || self.seen & COPY_DROPPED != 0
    }

    /// Like [`saw_another_request`](Self::saw_another_request), and also true for an answer that
    /// came over a socket from a client that could not be watched.
    #[inline]
    pub(crate) fn may_be_redirected<B>(&self, response: &Response<B>) -> bool {
        self.saw_another_request()
            || (self.is_unobservable && response.extensions().get::<HttpInfo>().is_some())
    }

    /// Whether a connection took the request. A later failure to connect then belongs to another
    /// request.
    pub(crate) fn was_written(&self) -> bool {
        self.seen & WRITTEN != 0
    }

    /// Whether the request was dropped in one piece, which proves that it was not sent. HTTP/2
    /// takes a request apart first: it drops the extensions, and keeps the headers until they are
    /// written.
    pub(crate) fn was_dropped_whole(&self) -> bool {
        (self.flags.as_ref())
            .is_some_and(|flags| flags.bits.load(Ordering::Acquire) & DROPPED_WHOLE != 0)
    }

    /// Whether the result came from the request's own HTTP/2 stream; see [`WakeProbe`].
    pub(crate) fn came_from_its_stream(&self) -> bool {
        (self.probe.as_ref()).is_some_and(|probe| probe.only_others_woke())
    }

    /// Whether a layer copied the request. The copy keeps the header from being dropped.
    pub(crate) fn was_copied(&self) -> bool {
        self.seen & COPIED != 0
    }
}

impl Drop for RedirectDetector {
    #[inline]
    fn drop(&mut self) {
        let Some(flags) = self.flags.take_if(|flags| Arc::strong_count(flags) == 1) else {
            return;
        };
        // Orders the last part's write to the flags, on any thread, before their reuse.
        fence(Ordering::Acquire);
        let Some(mut probe) = self.probe.take() else {
            return Pool::put(&UNUSED, flags);
        };
        if let Some(unshared) = Arc::get_mut(&mut probe) {
            unshared.reset();
            *flags.taken_by.lock() = None;
            Pool::put(&UNUSED_WITH_PROBE, (flags, probe));
        }
    }
}

/// Keeps alive the parts that a call above is watching. The nested call that holds this watches its
/// own attempts, and reports a redirect in its result.
pub(crate) struct WatchedParts {
    _marker: Marker,
    _header: Option<HeaderValue>,
}

impl WatchedParts {
    /// `None` unless a layer above watches [everything](Watch::Everything).
    #[inline]
    pub(crate) fn take_from(head: &mut Parts) -> Option<Self> {
        Some(Self {
            _marker: head.extensions.remove()?,
            _header: content_header(head).cloned(),
        })
    }
}

fn watch_parts(head: &mut Parts, watch: Watch, flags: &Arc<Flags>) {
    let marked = watch == Watch::Everything;
    flags
        .bits
        .store(if marked { 0 } else { MARKER_GONE }, Ordering::Relaxed);
    let watched = |text: &[u8], place| {
        Bytes::from_owner(Part {
            text: SmallVec::from_slice(text),
            flags: flags.clone(),
            place,
        })
    };
    if let Some(path) = head.uri.path_and_query()
        && let Ok(path) = PathAndQuery::from_maybe_shared(watched(path.as_str().as_bytes(), PATH))
    {
        let mut uri = std::mem::take(&mut head.uri).into_parts();
        uri.path_and_query = Some(path);
        head.uri = Uri::from_parts(uri).expect("a URI that had a path takes the same path again");
    }
    if marked {
        if let Some(value) = content_header(head)
            && let Ok(mut same) = HeaderValue::from_maybe_shared(watched(value.as_bytes(), HEADER))
        {
            same.set_sensitive(value.is_sensitive());
            *value = same;
        }
        head.extensions.insert(Marker {
            flags: flags.clone(),
            is_copy: false,
        });
    }
}

/// A header that describes the body, and so is dropped with it by a redirect to a GET.
fn content_header(head: &mut Parts) -> Option<&mut HeaderValue> {
    // One pass over a request's few headers is quicker than hashing both names.
    (head.headers.iter_mut())
        .filter(|(name, _)| *name == CONTENT_LENGTH || *name == CONTENT_TYPE)
        .min_by_key(|(name, _)| *name != CONTENT_LENGTH)
        .map(|(_, value)| value)
}

fn address(flags: &Arc<Flags>) -> usize {
    Arc::as_ptr(flags).addr()
}

/// The order in which a request drops its parts.
const PATH: u8 = 1;
const HEADER: u8 = 2;
const MARKER: u8 = 3;

fn note_drop(flags: &Arc<Flags>, place: u8) {
    let mut note = match (RUNNING.get() == address(flags), place) {
        (false, MARKER) => {
            *flags.taken_by.lock() = tokio::task::try_id();
            WRITTEN
        }
        (false, _) => WRITTEN,
        (true, HEADER) => PART_DROPPED | HEADER_DROPPED,
        (true, MARKER) => MARKER_GONE,
        (true, _) => PART_DROPPED,
    };
    let in_order = place == PATH || LAST_DROPPED.get() == (address(flags), place - 1);
    LAST_DROPPED.replace((address(flags), if in_order { place } else { MARKER }));
    if in_order && place == MARKER {
        note |= DROPPED_WHOLE;
    }
    flags.bits.fetch_or(note, Ordering::AcqRel);
}

struct Restore(usize);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        RUNNING.replace(self.0);
        // A part that a layer replaced here must not count towards `DROPPED_WHOLE` for later drops.
        LAST_DROPPED.take();
    }
}

/// The bytes of a path or a header value. It is dropped with the last clone of them.
struct Part {
    text: SmallVec<[u8; 64]>,
    flags: Arc<Flags>,
    place: u8,
}

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        &self.text
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        note_drop(&self.flags, self.place);
    }
}

/// The marker extension. Unlike `Bytes`, it sees each clone, and knows whether it is one.
struct Marker {
    flags: Arc<Flags>,
    is_copy: bool,
}

impl Clone for Marker {
    fn clone(&self) -> Self {
        self.flags.bits.fetch_or(COPIED, Ordering::AcqRel);
        Self {
            flags: self.flags.clone(),
            is_copy: true,
        }
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        if self.is_copy {
            self.flags.bits.fetch_or(COPY_DROPPED, Ordering::AcqRel);
        } else {
            note_drop(&self.flags, MARKER);
        }
    }
}
