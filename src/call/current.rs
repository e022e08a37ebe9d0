//! The call that this thread is polling.

use std::cell::Cell;
use std::mem::{self, ManuallyDrop};

use super::pool::{Recycled, recycle_boxes_of};
use super::state::Call;

const NO_CALL: &str = "a layer runs only inside its call";

recycle_boxes_of!(Call);

thread_local! {
    /// Empty between polls, so it needs no destructor. A thread-local without one is faster to
    /// access.
    static CURRENT: Cell<ManuallyDrop<Recycled<Call>>> = const { Cell::new(ManuallyDrop::new(Recycled::NONE)) };
}

#[inline(always)]
fn replace(call: Recycled<Call>) -> Recycled<Call> {
    ManuallyDrop::into_inner(CURRENT.replace(ManuallyDrop::new(call)))
}

/// Runs `action` on the current call, if there is one.
///
/// The call is taken out of the thread-local meanwhile, so a user's hook or classifier can make an
/// unrelated call through these layers.
#[inline(always)]
pub(crate) fn try_with<T>(action: impl FnOnce(Option<&mut Call>) -> T) -> T {
    let mut call = Borrowed(ManuallyDrop::new(replace(Recycled::NONE)));
    action(call.0.get_mut())
}

/// Makes the call current again when it is dropped.
struct Borrowed(ManuallyDrop<Recycled<Call>>);

impl Drop for Borrowed {
    #[inline(always)]
    fn drop(&mut self) {
        _ = CURRENT.replace(ManuallyDrop::new(self.0.take()));
    }
}

/// Like [`try_with`], for code that runs only inside [`OwnedCall::enter`].
#[inline(always)]
pub(crate) fn with<T>(action: impl FnOnce(&mut Call) -> T) -> T {
    try_with(
        #[inline(always)]
        |call| action(call.expect(NO_CALL)),
    )
}

/// Owns a call between polls.
pub(crate) struct OwnedCall(Recycled<Call>);

impl OwnedCall {
    #[inline(always)]
    pub(crate) fn new(make: impl FnOnce() -> Call) -> Self {
        Self(Recycled::vacant().fill(make()))
    }

    #[inline(always)]
    pub(crate) fn get(&mut self) -> &mut Call {
        &mut self.0
    }

    /// Makes this the current call until the guard is dropped.
    #[inline(always)]
    pub(crate) fn enter(&mut self) -> impl Sized {
        self.swap_with_current();
        Entered(self)
    }

    #[inline(always)]
    fn swap_with_current(&mut self) {
        let mut current = replace(Recycled::NONE);
        mem::swap(&mut self.0, &mut current);
        _ = CURRENT.replace(ManuallyDrop::new(current));
    }
}

/// Restores the outer call on drop. Until then the `OwnedCall` stores that outer call.
struct Entered<'a>(&'a mut OwnedCall);

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.swap_with_current();
    }
}
