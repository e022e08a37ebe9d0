//! Empties the queue gradually when pacing for 503s ends.
//!
//! Those 503s were probably short outages. If the queue left all at once, one more outage would fail
//! every call in it, and a write is not sent again.

use super::{CATCH_UP, REACTION};

#[derive(Debug)]
pub(super) struct Drain {
    next_call: f64,
    until: f64,
}

impl Drain {
    pub(super) fn new(now: f64) -> Self {
        Self {
            next_call: now,
            until: now + REACTION,
        }
    }

    pub(super) fn wait(&self, now: f64) -> f64 {
        self.next_call.min(self.until) - now
    }

    /// `waiting` includes the call that is sent. Returns whether the drain is over.
    pub(super) fn on_sent(&mut self, now: f64, waiting: usize) -> bool {
        let gap = (self.until - now) / waiting.max(1) as f64;
        self.next_call = self.next_call.max(now - CATCH_UP) + gap;
        waiting <= 1 || now >= self.until
    }
}
