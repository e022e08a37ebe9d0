//! Timers that are reused across calls.
//!
//! Registering and cancelling a Tokio timer locks the timer wheel twice and can wake the driver,
//! and nearly every call ends long before its timer. So a finished call leaves its timer running
//! for the next call. If it fires too early for that call, the call resets it.

use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use tokio::runtime::{self, Handle};
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::call::Pool;

type Running = (runtime::Id, Pin<Box<Sleep>>);

thread_local! {
    static UNUSED: Pool<Running> = const { Pool::new() };
}

#[derive(Default)]
pub(super) struct Timer(Option<Running>);

impl Timer {
    /// Makes sure that the timer fires after `now` and no later than `time`.
    #[inline]
    pub(super) fn arm(&mut self, now: Instant, time: Instant) {
        let (_, sleep) = self.0.get_or_insert_with(|| {
            let here = Handle::current().id();
            Pool::take(&UNUSED)
                .filter(|(runtime, _)| *runtime == here)
                .unwrap_or_else(|| (here, Box::pin(sleep_until(time))))
        });
        if sleep.deadline() <= now || sleep.deadline() > time {
            sleep.as_mut().reset(time);
        }
    }

    /// Ready with the timer's deadline once it has fired. `None` if it is not armed.
    ///
    /// The clock may be later than that. Using it could time out an inner future whose own, earlier
    /// timer Tokio has yet to fire.
    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Option<Poll<Instant>> {
        let (_, sleep) = self.0.as_mut()?;
        // The timer must fire even if the inner future has used up Tokio's cooperative budget.
        let fired = pin!(unconstrained(sleep.as_mut())).poll(cx);
        Some(fired.map(|()| sleep.deadline()))
    }

    /// Leaves the timer for another call. Until then it holds this task's waker, so the task may be
    /// woken once for nothing.
    #[inline]
    pub(super) fn recycle(&mut self) {
        if let Some(running) = self.0.take() {
            Pool::put(&UNUSED, running);
        }
    }
}
