//! Per-thread free lists, so that a healthy call need not allocate.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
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

/// A type whose boxes are reused.
pub(crate) trait Recycle: Sized + 'static {
    fn boxes() -> &'static LocalKey<Pool<Box<Option<Self>>>>;
}

/// Gives a type a pool of boxes.
macro_rules! recycle_boxes_of {
    ($type:ty) => {
        impl $crate::call::Recycle for $type {
            #[inline(always)]
            fn boxes() -> &'static std::thread::LocalKey<$crate::call::Pool<Box<Option<Self>>>> {
                use $crate::call::Pool;
                thread_local!(static BOXES: Pool<Box<Option<$type>>> = const { Pool::new() });
                &BOXES
            }
        }
    };
}

pub(crate) use recycle_boxes_of;

/// A box that returns to its thread's pool when it is dropped.
pub(crate) struct Recycled<T: Recycle>(Option<Box<Option<T>>>);

const FULL: &str = "the box is emptied only as it is given up";

impl<T: Recycle> Recycled<T> {
    /// Has no box, and so must not be dereferenced.
    pub(crate) const NONE: Self = Self(None);

    #[inline(always)]
    pub(crate) fn new(value: T) -> Self {
        Self::vacant().fill(value)
    }

    /// Takes the box before the value is made, so that the value can be built in place.
    #[inline(always)]
    pub(crate) fn vacant() -> Vacant<T> {
        Vacant(Pool::take(T::boxes()).unwrap_or_default())
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Option<&T> {
        self.0.as_deref().and_then(Option::as_ref)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        self.0.as_deref_mut().and_then(Option::as_mut)
    }

    #[inline(always)]
    pub(crate) fn take(&mut self) -> Self {
        Self(self.0.take())
    }

    #[inline]
    pub(crate) fn get_or_insert_default(&mut self) -> &mut T
    where
        T: Default,
    {
        if self.0.is_none() {
            *self = Self::new(T::default());
        }
        self
    }

    #[inline(always)]
    pub(crate) fn into_inner(mut self) -> T {
        self.0.as_mut().and_then(|slot| slot.take()).expect(FULL)
    }
}

pub(crate) struct Vacant<T>(Box<Option<T>>);

impl<T: Recycle> Vacant<T> {
    #[inline(always)]
    pub(crate) fn fill(mut self, value: T) -> Recycled<T> {
        // The box is empty, so there is nothing to drop.
        std::mem::forget(self.0.replace(value));
        Recycled(Some(self.0))
    }
}

impl<T: Recycle> Deref for Recycled<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.get().expect(FULL)
    }
}

impl<T: Recycle> DerefMut for Recycled<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        self.get_mut().expect(FULL)
    }
}

impl<T: Recycle> Drop for Recycled<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(slot) = self.0.take() {
            recycle(slot);
        }
    }
}

/// Out of line, so that dropping [`Recycled::NONE`] inlines to a null check.
#[inline(never)]
fn recycle<T: Recycle>(mut slot: Box<Option<T>>) {
    *slot = None;
    Pool::put(T::boxes(), slot);
}
