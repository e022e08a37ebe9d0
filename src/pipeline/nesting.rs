//! Lets an attempt see that it is waiting for one of our layers that has time limits of its own.
//!
//! Such a layer may rightly take longer than one attempt, since it retries and queues. The news
//! travels up through the poll, so it costs no allocation and crosses any layer in between.

use std::cell::Cell;

thread_local! {
    static TIMED: Cell<bool> = const { Cell::new(false) };
}

/// Called in each poll of a call that has time limits.
#[inline]
pub(super) fn announce_limits() {
    TIMED.set(true);
}

/// Runs a poll, and says whether it reached a call that has time limits.
#[inline]
pub(super) fn reaches_limits<T>(poll: impl FnOnce() -> T) -> (T, bool) {
    let earlier = TIMED.replace(false);
    let polled = poll();
    let timed = TIMED.get();
    TIMED.set(earlier || timed);
    (polled, timed)
}
