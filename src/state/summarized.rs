//! A locked value with a one-word summary that healthy calls read without the lock.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

pub(crate) trait Summarize {
    fn summary(&self) -> u64;
}

/// The summary is stored before the lock is released, so a reader sees the summary of a value that
/// really existed, and never one older than an update that it knows has finished.
#[derive(Debug)]
pub(crate) struct Summarized<T> {
    summary: AtomicU64,
    value: Mutex<T>,
}

impl<T: Summarize> Summarized<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            summary: AtomicU64::new(value.summary()),
            value: Mutex::new(value),
        }
    }

    #[inline]
    pub(crate) fn summary(&self) -> u64 {
        self.summary.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut value = self.value.lock();
        let result = change(&mut value);
        self.summary.store(value.summary(), Ordering::Release);
        result
    }
}
