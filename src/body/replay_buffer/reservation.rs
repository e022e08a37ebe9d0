//! The memory that all the replay buffers of a process may take together.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const TOTAL: usize = 256 << 20;
/// The last eighth of the total is kept for buffers up to this size, so that small requests
/// can still be retried while large uploads use up the rest.
const SMALL: usize = 64 << 10;

static USED: AtomicUsize = AtomicUsize::new(0);

/// One buffer's part of the total, which is given back when it is dropped.
#[derive(Default)]
pub(super) struct Reservation(usize);

impl Reservation {
    /// Takes `bytes` more, if there is room. The total is at least twice the buffer's own `cap`, so
    /// that a cap which the user has raised still holds.
    pub(super) fn grow(&mut self, bytes: usize, cap: usize) -> bool {
        let total = TOTAL.max(cap.saturating_mul(2));
        let limit = match self.0.saturating_add(bytes) {
            ..=SMALL => total,
            _ => total - total / 8,
        };
        let add = |used: usize| used.checked_add(bytes).filter(|&used| used <= limit);
        let has_room = USED.fetch_update(Relaxed, Relaxed, add).is_ok();
        if has_room {
            self.0 += bytes;
        }
        has_room
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.0 > 0 {
            USED.fetch_sub(self.0, Relaxed);
        }
    }
}
