//! Tells whether a GOAWAY is about the request's own stream.
//!
//! A GOAWAY that fails a stream proves that the server did not process it. But hyper also reports a
//! GOAWAY that arrives just after it has queued a request's headers, which may still reach the
//! server. The two errors look the same, and differ only in which task wakes the caller: hyper's
//! task for the stream in the first case, and the connection task that took the request in the
//! second.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Wake, Waker};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::task;

const BY_TAKER: u8 = 1;
const BY_OTHER: u8 = 2;

/// What has happened to the watched parts of a request.
#[derive(Default)]
pub(super) struct Flags {
    pub(super) bits: AtomicU8,
    /// The addresses of the watched path and header while they are alive, and otherwise 0.
    pub(super) texts: [AtomicUsize; 2],
    /// The Tokio task that took the request, known by its dropping the extensions.
    pub(super) taken_by: Mutex<Option<task::Id>>,
}

/// A waker that records whether the task that took the request woke it, or another one.
#[derive(Default)]
pub(super) struct WakeProbe {
    flags: Weak<Flags>,
    woken: AtomicU8,
    /// The latest wake came from a task, as it does for a response, and not from a timer.
    by_task: AtomicBool,
    caller: AtomicWaker,
}

impl WakeProbe {
    /// New flags, and the probe that reads them.
    pub(super) fn with_flags() -> (Arc<Flags>, Arc<Self>) {
        let flags = Arc::default();
        let probe = Arc::new(Self {
            flags: Arc::downgrade(&flags),
            ..Self::default()
        });
        (flags, probe)
    }

    /// Clears the probe for another attempt with the same flags.
    pub(super) fn reset(&mut self) {
        *self = Self {
            flags: std::mem::take(&mut self.flags),
            ..Self::default()
        };
    }

    pub(super) fn waker(self: &Arc<Self>, cx: &Context<'_>) -> Waker {
        self.caller.register(cx.waker());
        self.clone().into()
    }

    pub(super) fn was_woken_by_a_task(&self) -> bool {
        self.by_task.load(Ordering::Acquire)
    }

    pub(super) fn only_others_woke(&self) -> bool {
        self.woken.load(Ordering::Acquire) == BY_OTHER
    }
}

impl Wake for WakeProbe {
    fn wake(self: Arc<Self>) {
        let taker = self
            .flags
            .upgrade()
            .and_then(|flags| *flags.taken_by.lock());
        if let (Some(taker), Some(waker)) = (taker, task::try_id()) {
            let who = if taker == waker { BY_TAKER } else { BY_OTHER };
            self.woken.fetch_or(who, Ordering::AcqRel);
        }
        (self.by_task).store(task::try_id().is_some(), Ordering::Release);
        self.caller.wake();
    }
}
