//! Detects that a result belongs to a later request than the one given to the inner service.
//!
//! A client or layer below may follow a redirect, or make a call of its own after the write, and
//! return only the second result. If that is a 429 or a failure to connect, a POST that was
//! processed would look safe to retry. The result does not show this, but the timing of drops does,
//! so [parts](super::parts) of the request are watched.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::task::{Context, Poll};
use std::time::Duration;

use http::Response;
use http::request::Parts;
use hyper_util::client::legacy::connect::HttpInfo;
use tokio::time::Instant;

use super::parts::{
    COPIED, COPY_DROPPED, DROPPED_WHOLE, HEADER_DROPPED, MARKER_GONE, PART_DROPPED, WRITTEN, enter,
    poll_marked, watch_parts,
};
use super::wakes::{Flags, WakeProbe};
use crate::call::{Pool, Watch};

/// If the first poll ends this long after the request was made, a response may have arrived during
/// it.
const MIN_ROUND_TRIP: Duration = Duration::from_millis(1);

thread_local! {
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
        let _entered = self.flags.as_ref().map(enter);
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
        let is_consumed = self.seen & (MARKER_GONE | WRITTEN) != 0;
        let mut is_followed = false;
        let polled = self.run(|| match &self.probe {
            Some(probe) => {
                let poll = || poll(&mut Context::from_waker(&probe.waker(cx)));
                let polled;
                (polled, is_followed) = poll_marked(flags, is_consumed, poll);
                polled
            }
            None => poll(cx),
        });
        self.ended_early |= is_followed;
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
