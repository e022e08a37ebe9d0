//! The queue for one of a server's quotas.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::pacer::{Pacer, Usage};
use crate::state::{Limiter, WaitQueue};

/// A delay that was named to a call of some other partition or process.
#[derive(Clone, Copy)]
pub(super) struct ServerDelay {
    pub(super) delay: Duration,
    /// The seconds after which a call may go to test it.
    pub(super) trial_after: f64,
}

pub(super) struct Partition {
    /// The attempts before this one were numbered by the consumer, and the rest by the partition.
    pub(super) first: u64,
    sent: AtomicU64,
    pub(super) queue: WaitQueue<Pacer>,
    /// Tells the calls in the queue that some of them no longer belong there.
    pub(super) narrowed: Notify,
}

impl Partition {
    pub(super) fn new(pacer: Pacer, first: u64) -> Arc<Self> {
        Arc::new(Self {
            first,
            sent: AtomicU64::new(first),
            queue: WaitQueue::new(pacer),
            narrowed: Notify::new(),
        })
    }

    /// Numbers an attempt that is about to be sent.
    pub(super) fn next_sequence(&self) -> u64 {
        self.sent.fetch_add(1, Relaxed)
    }

    pub(super) fn sent_since(&self, sequence: u64) -> u64 {
        self.sent.load(Relaxed).saturating_sub(sequence + 1)
    }

    pub(super) fn pause(&self, named: ServerDelay) {
        let latest = self.sent.load(Relaxed).saturating_sub(1);
        (self.queue)
            .update(|pacer| pacer.obey(Instant::now(), named.delay, named.trial_after, latest));
    }

    pub(super) fn is_closed(&self, now: Instant) -> bool {
        self.queue.read(|pacer| pacer.is_closed(now))
    }

    pub(super) fn is_idle(&self, now: Instant) -> bool {
        self.queue.read(|pacer| pacer.is_idle(pacer.clock(now)))
    }

    pub(super) fn has_other_users(&self) -> bool {
        (self.queue).read(|pacer| pacer.usage().any(|usage| usage.has_other_users))
    }

    /// Whether the calls that queue in `other` are what spends a quota that was advertised here.
    pub(super) fn is_spent_by(&self, other: &Self) -> bool {
        let theirs: Vec<_> = other.queue.read(|pacer| {
            let usage = pacer.usage().filter(|_| pacer.has_queue());
            usage.collect()
        });
        let is_explained = |ours: Usage| theirs.iter().any(|it| ours.is_explained_by(it));
        !theirs.is_empty() && self.queue.read(|pacer| pacer.usage().any(is_explained))
    }

    pub(super) fn spent_until(&self, now: Instant) -> Option<f64> {
        self.queue.read(|pacer| pacer.spent_until(pacer.clock(now)))
    }
}
