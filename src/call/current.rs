//! The call that this thread is polling.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use super::pool::Pool;
use super::state::Call;

const NO_CALL: &str = "a layer runs only inside its call";

thread_local! {
    /// It is empty between polls, so it needs no destructor, and access is then a plain load.
    static CURRENT: Cell<ManuallyDrop<Option<Box<Call>>>> = const { Cell::new(ManuallyDrop::new(None)) };
    static UNUSED: Pool<Box<Call>> = const { Pool::new() };
}

#[inline(always)]
fn replace(call: Option<Box<Call>>) -> Option<Box<Call>> {
    ManuallyDrop::into_inner(CURRENT.replace(ManuallyDrop::new(call)))
}

/// Runs `action` on the current call, if there is one.
///
/// The call is not current meanwhile, so a user's hook or classifier may use these layers itself.
#[inline(always)]
pub(super) fn try_with<T>(action: impl FnOnce(Option<&mut Call>) -> T) -> T {
    let mut call = replace(None);
    let result = action(call.as_deref_mut());
    CURRENT.set(ManuallyDrop::new(call));
    result
}

/// Like [`try_with`], for code that runs only inside [`OwnedCall::enter`].
#[inline(always)]
pub(crate) fn with<T>(action: impl FnOnce(&mut Call) -> T) -> T {
    try_with(|call| action(call.expect(NO_CALL)))
}

/// A call, as the future that started it holds it between polls.
pub(crate) struct OwnedCall(Option<Box<Call>>);

impl OwnedCall {
    #[inline(always)]
    pub(crate) fn new(call: Call) -> Self {
        Self(Some(match Pool::take(&UNUSED) {
            Some(mut place) => {
                *place = call;
                place
            }
            None => Box::new(call),
        }))
    }

    #[inline(always)]
    pub(crate) fn get(&mut self) -> &mut Call {
        self.0.as_mut().expect(NO_CALL)
    }

    /// Makes this the current call while `code` runs.
    #[inline(always)]
    pub(crate) fn enter<T>(&mut self, code: impl FnOnce() -> T) -> T {
        let _entered = Entered {
            outer: replace(self.0.take()),
            owner: &mut self.0,
        };
        code()
    }
}

impl Drop for OwnedCall {
    #[inline]
    fn drop(&mut self) {
        if let Some(mut call) = self.0.take() {
            call.release();
            Pool::put(&UNUSED, call);
        }
    }
}

struct Entered<'a> {
    outer: Option<Box<Call>>,
    owner: &'a mut Option<Box<Call>>,
}

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.owner = replace(self.outer.take());
    }
}
