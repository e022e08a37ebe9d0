//! Values that one thread's calls use in turn, so that a healthy call need not allocate them.

use std::cell::RefCell;
use std::thread::LocalKey;

/// The most values that a thread keeps.
const CAPACITY: usize = 256;

pub(crate) struct Pool<T>(RefCell<Vec<T>>);

impl<T> Pool<T> {
    pub(crate) const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }

    #[inline]
    pub(crate) fn take(pool: &'static LocalKey<Self>) -> Option<T> {
        pool.try_with(|pool| pool.0.borrow_mut().pop()).ok()?
    }

    /// Drops `value` instead if the pool is full or its thread is ending.
    #[inline]
    pub(crate) fn put(pool: &'static LocalKey<Self>, value: T) {
        _ = pool.try_with(|pool| {
            let mut values = pool.0.borrow_mut();
            if values.len() < CAPACITY {
                values.push(value);
            }
        });
    }
}
