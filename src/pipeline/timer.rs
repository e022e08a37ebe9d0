//! Timers that outlive their calls.
//!
//! Putting a timer into Tokio's wheel and taking it out again locks the wheel twice and can wake
//! the driver, and nearly every call ends long before its timer. So a finished call leaves its
//! timer running, and the next one adopts it: it fires too early for that call, which is harmless,
//! since the call then sets it for its own time.

use std::cell::RefCell;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use thread_local::ThreadLocal;
use tokio::runtime::{self, Handle};
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

/// Timers kept per thread.
const MAX_SPARE: usize = 256;

type Running = (runtime::Id, Pin<Box<Sleep>>);

#[derive(Default)]
pub(crate) struct SpareTimers(ThreadLocal<RefCell<Vec<Running>>>);

pub(super) struct Timer<'a> {
    spare: &'a SpareTimers,
    running: Option<Running>,
}

impl<'a> Timer<'a> {
    #[inline]
    pub(super) fn new(spare: &'a SpareTimers) -> Self {
        Self {
            spare,
            running: None,
        }
    }

    /// Makes sure that it fires no later than `time`, and later than `now`.
    #[inline]
    pub(super) fn arm(&mut self, now: Instant, time: Instant) {
        let (_, sleep) = self.running.get_or_insert_with(|| {
            let here = Handle::current().id();
            let spare = self
                .spare
                .0
                .get()
                .and_then(|spare| spare.borrow_mut().pop());
            spare
                .filter(|(runtime, _)| *runtime == here)
                .unwrap_or_else(|| (here, Box::pin(sleep_until(time))))
        });
        if sleep.deadline() <= now || sleep.deadline() > time {
            sleep.as_mut().reset(time);
        }
    }

    /// The time that it was set for, once that has come. `None` if it has never been armed.
    ///
    /// Unlike the clock, that time vouches for Tokio having got as far with every other timer.
    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Option<Poll<Instant>> {
        let (_, sleep) = self.running.as_mut()?;
        // A busy inner future must not starve the timer of Tokio's task budget.
        let fired = pin!(unconstrained(sleep.as_mut())).poll(cx);
        Some(fired.map(|()| sleep.deadline()))
    }

    /// Sets it again for the same time, which puts it behind the timers being fired with it.
    pub(super) fn fall_behind(&mut self) {
        if let Some((_, sleep)) = &mut self.running {
            let time = sleep.deadline();
            sleep.as_mut().reset(time);
        }
    }

    /// Leaves the timer for another call. Until then it holds this task's waker, so the task may be
    /// woken once for nothing.
    #[inline]
    pub(super) fn hand_on(&mut self) {
        if let Some(running) = self.running.take() {
            let mut spare = self.spare.0.get_or_default().borrow_mut();
            if spare.len() < MAX_SPARE {
                spare.push(running);
            }
        }
    }
}
