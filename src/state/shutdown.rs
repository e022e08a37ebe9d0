//! Tells the waits inside a future that their client is shutting down.
//!
//! A call holds no handle on the [`Signal`]. The future around it reads the signal before each poll
//! and passes it down in a thread-local, which reaches nested stacks and crosses users' layers. It
//! asks to be woken by the signal only once something inside it has waited.

use std::cell::Cell;
use std::future::poll_fn;
use std::ops::Deref;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use pin_project::pin_project;
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

thread_local! {
    static HAS_BEGUN: Cell<bool> = const { Cell::new(false) };
    /// Changes whenever a poll ends in a wait that a shutdown would end.
    static WAITS: Cell<usize> = const { Cell::new(0) };
}

/// Whether a `ShutdownLayer` or preset above the running code has been shut down.
pub(crate) fn has_begun() -> bool {
    HAS_BEGUN.get()
}

/// Call this from a wait that is pending. It is ready if shutdown has begun. Otherwise the
/// enclosing [`Watched`] wakes the task when it does.
pub(crate) fn poll_begun() -> Poll<()> {
    if has_begun() {
        return Poll::Ready(());
    }
    WAITS.set(WAITS.get().wrapping_add(1));
    Poll::Pending
}

/// Waits for `wait` or for a shutdown.
pub(crate) async fn cut_short(wait: impl Future<Output = ()>) {
    let mut wait = pin!(wait);
    poll_fn(|cx| match wait.as_mut().poll(cx) {
        Poll::Pending => poll_begun(),
        ready => ready,
    })
    .await;
}

#[derive(Debug, Default)]
pub(crate) struct Signal {
    is_given: AtomicBool,
    given: Arc<Notify>,
}

type Listener = Option<Pin<Box<OwnedNotified>>>;

impl Signal {
    pub(crate) fn give(&self) {
        self.is_given.store(true, Ordering::SeqCst);
        self.given.notify_waiters();
    }

    #[inline]
    fn is_given(&self) -> bool {
        self.is_given.load(Ordering::SeqCst)
    }

    #[cold]
    fn poll_given(&self, listener: &mut Listener, cx: &mut Context<'_>) -> Poll<()> {
        // Register before reading the flag, so that a signal in between is not missed.
        let listener =
            listener.get_or_insert_with(|| Box::pin(self.given.clone().notified_owned()));
        match self.is_given() {
            true => Poll::Ready(()),
            false => listener.as_mut().poll(cx),
        }
    }
}

/// A future whose waits are ended by the signal to which `P` points.
#[pin_project]
pub(crate) struct Watched<P, F> {
    #[pin]
    future: F,
    signal: P,
    listener: Listener,
}

impl<P, F> Watched<P, F> {
    #[inline(always)]
    pub(crate) fn new(signal: P, future: F) -> Self {
        Self {
            future,
            signal,
            listener: None,
        }
    }
}

impl<P: Deref<Target = Signal>, F: Future> Future for Watched<P, F> {
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        loop {
            let _begun = (this.signal.is_given()).then(|| Restore(HAS_BEGUN.replace(true)));
            let waits = WAITS.get();
            let polled = this.future.as_mut().poll(cx);
            let is_waiting = polled.is_pending() && WAITS.get() != waits;
            if !is_waiting || this.signal.poll_given(this.listener, cx).is_pending() {
                return polled;
            }
        }
    }
}

/// Restores `HAS_BEGUN` even on a panic, or the thread's other calls would see a shutdown.
struct Restore(bool);

impl Drop for Restore {
    fn drop(&mut self) {
        HAS_BEGUN.set(self.0);
    }
}
