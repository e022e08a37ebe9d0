//! How far one attempt's streamed upload has come.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Progress {
    /// The client has not asked for the body yet.
    #[default]
    Unread,
    /// The client holds `bytes` that it took at `since`, and has not asked for more.
    Sending { since: Instant, bytes: u64 },
    /// The client asked for more at `since`, and the caller's stream has none yet.
    Starved { since: Instant },
    /// The client took the last `bytes` at `at`, or lost interest.
    Ended { at: Instant, bytes: u64 },
    /// The caller's stream failed.
    Failed,
}

/// Written by the body, which the client may poll on another task, and read by the timers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Upload(Arc<Mutex<Progress>>);

impl Upload {
    pub(crate) fn progress(&self) -> Progress {
        *self.0.lock()
    }

    pub(super) fn took(&self, bytes: u64) {
        *self.0.lock() = Progress::Sending {
            since: Instant::now(),
            bytes,
        };
    }

    pub(super) fn starve(&self) {
        let mut progress = self.0.lock();
        if !matches!(*progress, Progress::Starved { .. }) {
            *progress = Progress::Starved {
                since: Instant::now(),
            };
        }
    }

    pub(super) fn end(&self) {
        let mut progress = self.0.lock();
        *progress = match *progress {
            Progress::Sending { bytes, .. } => Progress::Ended {
                at: Instant::now(),
                bytes,
            },
            Progress::Starved { .. } => Progress::Ended {
                at: Instant::now(),
                bytes: 0,
            },
            settled => settled,
        };
    }

    pub(super) fn fail(&self) {
        *self.0.lock() = Progress::Failed;
    }
}
