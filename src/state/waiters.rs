//! The order of the calls that wait in one queue.
//!
//! A future may not be polled when it is woken: `StreamExt::buffered` polls nothing while the
//! consumer handles an item. Such a waiter would block the queue. So a spawned task watches the
//! first waiter, and removes it if it misses its turn. It gets its place back when it is next
//! polled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::turns::{ByPriority, Turns, below};
use crate::clock;
use crate::policy::Priority;

/// How long a waiter has to take its turn: two ticks of Tokio's timer.
const GRACE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct WaiterId {
    pub(super) priority: Priority,
    /// In order of arrival.
    pub(super) number: u64,
}

pub(super) enum Standing {
    First,
    Behind,
    /// Its place went to a call of higher priority.
    Shed,
}

#[derive(Debug, Default)]
pub(super) struct Waiters {
    list: Mutex<List>,
    sooner: Notify,
}

#[derive(Debug, Default)]
struct List {
    by_number: ByPriority<BTreeMap<u64, Waker>>,
    turns: Turns,
    /// Those that have been shed and have yet to leave.
    shed: BTreeSet<u64>,
    /// When the first waiter should next be polled.
    due: Option<Instant>,
    /// How many turns have been missed in a row.
    missed: u32,
    /// When the watching task will look next, if there is one.
    next_check: Option<Instant>,
}

impl List {
    fn first(&self) -> Option<WaiterId> {
        let priority = self.turns.next(|own| !self.by_number[own].is_empty())?;
        let number = *self.by_number[priority].keys().next()?;
        Some(WaiterId { priority, number })
    }

    fn take(&mut self, id: WaiterId) -> Option<Waker> {
        self.by_number[id.priority].remove(&id.number)
    }
}

impl Waiters {
    pub(super) fn is_empty(&self) -> bool {
        self.list.lock().first().is_none()
    }

    /// Puts a waiter in its place.
    pub(super) fn register(
        self: &Arc<Self>,
        id: WaiterId,
        waker: &Waker,
        now: Instant,
    ) -> Standing {
        let mut list = self.list.lock();
        if list.shed.contains(&id.number) {
            return Standing::Shed;
        }
        let has_others = list.first().is_some_and(|first| first != id);
        let known = (list.by_number[id.priority].entry(id.number)).or_insert_with(|| waker.clone());
        known.clone_from(waker);
        let mut standing = Standing::Behind;
        if list.first() == Some(id) {
            (standing, list.missed) = (Standing::First, 0);
        }
        if has_others && list.next_check.is_none() {
            list.next_check = Some(now);
            drop(list);
            tokio::spawn(Watcher(Some(self.clone())).run());
        }
        standing
    }

    /// Sheds the newest waiter of the lowest priority below this one, and returns its priority.
    /// The last of a priority stays, or it would get no turns while the queue is full.
    pub(super) fn shed_for(&self, priority: Priority) -> Option<Priority> {
        let mut list = self.list.lock();
        let lowest = below(priority).find(|lower| list.by_number[*lower].len() > 1)?;
        let (number, waker) = list.by_number[lowest].pop_last()?;
        list.shed.insert(number);
        waker.wake();
        Some(lowest)
    }

    /// Records when the first waiter's timer will wake it.
    pub(super) fn expect_at(&self, due: Instant) {
        self.set_due(&mut self.list.lock(), due);
    }

    pub(super) fn wake_first(&self) {
        self.wake(&mut self.list.lock());
    }

    /// Returns whether the waiter still had its place.
    pub(super) fn remove(&self, id: WaiterId, had_turn: bool) -> bool {
        let list = &mut *self.list.lock();
        let first = list.first();
        list.take(id);
        if had_turn {
            (list.turns).record(id.priority, |lower| !list.by_number[lower].is_empty());
        }
        if list.first() != first {
            self.wake(list);
        }
        !list.shed.remove(&id.number)
    }

    fn wake(&self, list: &mut List) {
        if let Some(first) = list.first() {
            list.by_number[first.priority][&first.number].wake_by_ref();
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
            // Waiters that are not being polled tend to be adjacent, so each miss in a row removes
            // twice as many.
            for _ in 0..2u64.saturating_pow(list.missed) {
                let Some(waker) = list.first().and_then(|first| list.take(first)) else {
                    break;
                };
                waker.wake();
            }
            list.missed += 1;
            self.wake(&mut list);
        }
        let due = list.due.unwrap_or(clock::after(now, clock::FOREVER));
        list.next_check = list.first().map(|_| due + GRACE);
        list.next_check
    }
}

/// The task that watches the first waiter. It ends when the queue is empty.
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

/// If the task's runtime shuts down, lets the next waiter spawn another.
impl Drop for Watcher {
    fn drop(&mut self) {
        if let Some(waiters) = &self.0 {
            waiters.list.lock().next_check = None;
        }
    }
}
