//! Notices when refusing calls at once only makes more of them come.
//!
//! A call that cannot last the wait ahead of it is best refused at once. But a batch then starts its
//! next job at once, and loses its whole queue in no time. Its calls should wait for as long as they can.

use std::time::Duration;

use tokio::time::Instant;

use crate::clock;

/// One tick of Tokio's timer.
const GAP: Duration = Duration::from_millis(1);
/// At 200 independent calls a second, chance gives a run this long once in a million calls.
const RUN: u32 = 8;
/// Each burst costs a batch [`RUN`] jobs, so one is remembered for this long after its wait.
const MEMORY: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) struct RefusalBurst {
    last: Option<Instant>,
    /// How many refusals in a row have come within [`GAP`] of the one before.
    run: u32,
    until: Option<Instant>,
}

impl RefusalBurst {
    pub(crate) fn has_had_one_within(&self, time: Duration, now: Instant) -> bool {
        self.last.is_some_and(|last| now - last < time)
    }

    /// Notes a call that cannot last the `wait` ahead of it, and returns whether to delay its refusal.
    pub(crate) fn should_delay(&mut self, now: Instant, wait: Duration) -> bool {
        let follows = self.last.replace(now).is_some_and(|last| now - last <= GAP);
        self.run = if follows {
            self.run.saturating_add(1)
        } else {
            0
        };
        if self.run >= RUN {
            self.until = Some(clock::after(now, wait) + MEMORY);
        }
        self.until.is_some_and(|until| now < until)
    }
}
