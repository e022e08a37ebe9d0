//! Wraps these parts of a request, to record when they are dropped:
//!
//! | Part | Is dropped when |
//! |---|---|
//! | the path | hyper's client has the answer, or a redirect replaces the URI |
//! | `Content-Length` or `Content-Type` | it is written, or a redirect turns the request into a GET |
//! | a marker extension | it is written; a clone of it, when a copy of the request is sent or replaced |

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderValue, Uri};
use smallvec::SmallVec;

use super::wakes::Flags;
use crate::call::Watch;

/// The path or the header was dropped by code that this attempt was running.
pub(super) const PART_DROPPED: u8 = 1;
/// The marker was dropped by code that this attempt was running, or there is none.
pub(super) const MARKER_GONE: u8 = 2;
/// Something was dropped by another task, which is how a connection writes a request.
pub(super) const WRITTEN: u8 = 4;
pub(super) const COPIED: u8 = 8;
pub(super) const COPY_DROPPED: u8 = 16;
/// The path, the header and the marker were dropped in a row, as the fields of one request are.
pub(super) const DROPPED_WHOLE: u8 = 32;
/// The header was dropped by code that this attempt was running.
pub(super) const HEADER_DROPPED: u8 = 64;

thread_local! {
    /// The address of the flags of the attempt that this thread is running.
    static RUNNING: Cell<usize> = const { Cell::new(0) };
    /// Kept apart from `RUNNING`, so that an attempt with no marker does not pay for it.
    static MARKED: Cell<Marked> = const { Cell::new(Marked::NOTHING) };
    /// The address of the flags of the part that this thread dropped last, and that part's place in
    /// the drop order.
    static LAST_DROPPED: Cell<(usize, u8)> = const { Cell::new((0, 0)) };
}

/// The innermost attempt with a marker that this thread is polling.
#[derive(Clone, Copy)]
struct Marked {
    /// The address of its flags.
    flags: usize,
    /// A copy of [`Flags::texts`].
    texts: [usize; 2],
    /// The marker has been dropped.
    is_consumed: bool,
    /// After that, a nested call began with another request.
    is_followed: bool,
}

impl Marked {
    const NOTHING: Self = Self {
        flags: 0,
        texts: [0; 2],
        is_consumed: false,
        is_followed: false,
    };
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

pub(super) fn watch_parts(head: &mut Parts, watch: Watch, flags: &Arc<Flags>) {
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
        for (text, address) in flags.texts.iter().zip(texts(head)) {
            text.store(address, Ordering::Relaxed);
        }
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

fn texts(head: &mut Parts) -> [usize; 2] {
    let header = content_header(head).map_or(0, |value| value.as_bytes().as_ptr().addr());
    [head.uri.path().as_ptr().addr(), header]
}

/// Notes a nested call whose request has no marker. If the attempt's own request has been consumed,
/// and this one shares no part with it, then its result says nothing of whether the first was
/// processed.
#[inline]
pub(crate) fn note_unmarked_call(head: &mut Parts) {
    let marked = MARKED.get();
    let is_shared = |text: &usize| *text != 0 && marked.texts.contains(text);
    if marked.is_consumed && marked.flags == RUNNING.get() && !texts(head).iter().any(is_shared) {
        MARKED.replace(Marked {
            is_followed: true,
            ..marked
        });
    }
}

fn address(flags: &Arc<Flags>) -> usize {
    Arc::as_ptr(flags).addr()
}

/// The order in which a request drops its parts.
const PATH: u8 = 1;
const HEADER: u8 = 2;
const MARKER: u8 = 3;

fn note_drop(flags: &Arc<Flags>, place: u8) {
    // The memory may next hold another request's text.
    let index = usize::from(place - PATH);
    if let Some(text) = flags.texts.get(index) {
        text.store(0, Ordering::Relaxed);
    }
    let mut marked = MARKED.get();
    if marked.flags == address(flags) {
        match marked.texts.get_mut(index) {
            Some(text) => *text = 0,
            None => marked.is_consumed = true,
        }
        MARKED.replace(marked);
    }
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

/// Attributes drops on this thread to the attempt with these flags, until the result is dropped.
#[inline]
pub(super) fn enter(flags: &Arc<Flags>) -> impl Sized + use<> {
    Restore(RUNNING.replace(address(flags)))
}

/// Runs a poll of an attempt that has a marker. Also returns whether a nested call for
/// [another request](note_unmarked_call) began in it.
#[inline]
pub(super) fn poll_marked<T>(
    flags: &Arc<Flags>,
    is_consumed: bool,
    poll: impl FnOnce() -> T,
) -> (T, bool) {
    let _restore = RestoreMarked(MARKED.replace(Marked {
        flags: address(flags),
        texts: (flags.texts.each_ref()).map(|text| text.load(Ordering::Relaxed)),
        is_consumed,
        is_followed: false,
    }));
    (poll(), MARKED.get().is_followed)
}

struct RestoreMarked(Marked);

impl Drop for RestoreMarked {
    #[inline]
    fn drop(&mut self) {
        MARKED.replace(self.0);
    }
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
