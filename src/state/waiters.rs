//! The order of the calls that wait in one queue.
//!
//! A future need not be polled when it is woken: `buffered` leaves its futures alone while the
//! loop's body runs. So a task watches the first waiter, and sets it aside if it misses its turn.
//! It gets its place back when it is next polled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::clock;

/// How long a waiter has to take its turn: two ticks of Tokio's timer.
const GRACE: Duration = Duration::from_millis(2);

#[derive(Debug, Default)]
pub(super) struct Waiters {
    list: Mutex<List>,
    sooner: Notify,
}

#[derive(Debug, Default)]
struct List {
    by_number: BTreeMap<u64, Waker>,
    /// When the first waiter should next be polled.
    due: Option<Instant>,
    /// How many turns have been missed in a row.
    missed: u32,
    /// When the watching task will look next, if there is one.
    next_check: Option<Instant>,
}

impl Waiters {
    pub(super) fn is_empty(&self) -> bool {
        self.list.lock().by_number.is_empty()
    }

    /// Puts a waiter in its place, and says whether it is the first.
    pub(super) fn register(self: &Arc<Self>, number: u64, waker: &Waker, now: Instant) -> bool {
        let mut list = self.list.lock();
        let known = list
            .by_number
            .entry(number)
            .or_insert_with(|| waker.clone());
        known.clone_from(waker);
        let is_first = list.by_number.keys().next() == Some(&number);
        if is_first {
            list.missed = 0;
        } else if list.next_check.is_none() {
            list.next_check = Some(now);
            drop(list);
            tokio::spawn(Watcher(Some(self.clone())).run());
        }
        is_first
    }

    /// Notes when the first waiter has set itself to be woken.
    pub(super) fn expect_at(&self, due: Instant) {
        self.set_due(&mut self.list.lock(), due);
    }

    pub(super) fn wake_first(&self) {
        self.wake(&mut self.list.lock());
    }

    pub(super) fn remove(&self, number: u64) {
        let mut list = self.list.lock();
        let was_first = list.by_number.keys().next() == Some(&number);
        list.by_number.remove(&number);
        if was_first {
            self.wake(&mut list);
        }
    }

    fn wake(&self, list: &mut List) {
        if let Some(first) = list.by_number.values().next() {
            first.wake_by_ref();
        }
        self.set_due(list, Instant::now());
    }

    fn set_due(&self, list: &mut List, due: Instant) {
        list.due = Some(due);
        if list.next_check.is_some_and(|check| check > due + GRACE) {
            list.next_check = Some(due + GRACE);
            self.sooner.notify_one();
        }
    }

    /// Sets aside waiters that have missed their turn. Returns when to look again, if need be.
    fn check(&self, now: Instant) -> Option<Instant> {
        let mut list = self.list.lock();
        if list.due.is_some_and(|due| due + GRACE <= now) {
            // Those that are not polled tend to come together, so each miss sets twice as many aside.
            for _ in 0..2u64.saturating_pow(list.missed) {
                let Some((_, waker)) = list.by_number.pop_first() else {
                    break;
                };
                waker.wake();
            }
            list.missed += 1;
            self.wake(&mut list);
        }
        let due = list.due.unwrap_or(clock::after(now, clock::FOREVER));
        list.next_check = (!list.by_number.is_empty()).then_some(due + GRACE);
        list.next_check
    }
}

/// Holds the queue until it has no more use for a task.
struct Watcher(Option<Arc<Waiters>>);

impl Watcher {
    async fn run(mut self) {
        while let Some(waiters) = &self.0 {
            match waiters.check(Instant::now()) {
                Some(next) => _ = timeout_at(next, waiters.sooner.notified()).await,
                None => self.0 = None,
            }
        }
    }
}

/// If its runtime shuts down, the next waiter starts another task.
impl Drop for Watcher {
    fn drop(&mut self) {
        if let Some(waiters) = &self.0 {
            waiters.list.lock().next_check = None;
        }
    }
}
