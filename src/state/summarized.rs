//! A locked value with a one-word summary that healthy calls read without the lock.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering;

use super::sync::{AtomicU64, Mutex, MutexGuard};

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
    pub(crate) fn lock(&self) -> Locked<'_, T> {
        Locked {
            summary: &self.summary,
            value: self.value.lock(),
        }
    }

    #[inline]
    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        change(&mut self.lock())
    }
}

pub(crate) struct Locked<'a, T: Summarize> {
    summary: &'a AtomicU64,
    value: MutexGuard<'a, T>,
}

impl<T: Summarize> Deref for Locked<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Summarize> DerefMut for Locked<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: Summarize> Drop for Locked<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.summary.store(self.value.summary(), Ordering::Release);
    }
}
