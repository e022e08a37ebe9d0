//! How far one attempt's streamed upload has come.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::Fault;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Progress {
    /// The client has not asked for the body yet.
    #[default]
    Unread,
    /// The client holds `bytes` that it took at `since`, and has not asked for more.
    Sending { since: Instant, bytes: u64 },
    /// The client asked for more at `since`, and the caller's stream has none yet.
    Starved { since: Instant },
    /// The client took the last `bytes` at `at`, or dropped the body.
    Ended { at: Instant, bytes: u64 },
    /// The caller's stream failed.
    Failed,
}

/// Written by the body, which the client may poll on another task, and read by the timers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Upload(Arc<State>);

#[derive(Debug, Default)]
struct State {
    progress: Mutex<Progress>,
    source_changed: AtomicBool,
    abandoned: AtomicBool,
}

impl Upload {
    pub(crate) fn progress(&self) -> Progress {
        *self.0.progress.lock()
    }

    pub(super) fn took(&self, bytes: u64) {
        *self.0.progress.lock() = Progress::Sending {
            since: Instant::now(),
            bytes,
        };
    }

    pub(super) fn starve(&self) {
        let mut progress = self.0.progress.lock();
        if !matches!(*progress, Progress::Starved { .. }) {
            *progress = Progress::Starved {
                since: Instant::now(),
            };
        }
    }

    pub(super) fn end(&self) {
        let mut progress = self.0.progress.lock();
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
        *self.0.progress.lock() = Progress::Failed;
    }

    pub(super) fn fail_as_changed(&self) {
        self.0.source_changed.store(true, Ordering::Relaxed);
        self.fail();
    }

    /// Why it has [failed](Progress::Failed). Over HTTP/2 the client's error does not say.
    pub(crate) fn fault(&self) -> Fault {
        match self.0.source_changed.load(Ordering::Relaxed) {
            true => Fault::UploadChanged,
            false => Fault::UploadFailed,
        }
    }

    pub(super) fn abandon(&self) {
        self.0.abandoned.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.0.abandoned.load(Ordering::Relaxed)
    }
}
