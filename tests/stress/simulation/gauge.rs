use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// Counts the things that are alive, and the most that ever were.
#[derive(Debug, Default)]
pub struct Gauge {
    now: AtomicU32,
    peak: AtomicU32,
}

pub struct Held(Arc<Gauge>);

impl Gauge {
    pub fn hold(self: &Arc<Self>) -> Held {
        self.peak
            .fetch_max(self.now.fetch_add(1, SeqCst) + 1, SeqCst);
        Held(self.clone())
    }

    pub fn now(&self) -> u32 {
        self.now.load(SeqCst)
    }

    pub fn peak(&self) -> u32 {
        self.peak.load(SeqCst)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.now.fetch_sub(1, SeqCst);
    }
}
