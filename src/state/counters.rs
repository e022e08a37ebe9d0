//! Counters that threads can increment without contending for a cache line.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

/// The count at which counters switch to a row per thread, which costs a kilobyte or so.
const BUSY: u64 = 1024;

#[derive(Debug)]
struct Row<const N: usize>([AtomicU64; N]);

impl<const N: usize> Default for Row<N> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| AtomicU64::new(0)))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Counters<const N: usize> {
    shared: Row<N>,
    per_thread: OnceLock<Box<ThreadLocal<CachePadded<Row<N>>>>>,
}

impl<const N: usize> Counters<N> {
    #[inline]
    pub(crate) fn increment(&self, counter: usize) {
        if let Some(rows) = self.per_thread.get() {
            // Only this thread writes its row, so it needs no locked instruction.
            let count = &rows.get_or_default().0[counter];
            count.store(count.load(Relaxed) + 1, Relaxed);
        } else if self.shared.0[counter].fetch_add(1, Relaxed) >= BUSY {
            self.per_thread.get_or_init(Box::default);
        }
    }

    pub(crate) fn read(&self) -> [u64; N] {
        std::array::from_fn(|counter| {
            let rows = self
                .per_thread
                .get()
                .into_iter()
                .flat_map(|rows| rows.iter());
            rows.map(|row| &**row)
                .chain([&self.shared])
                .map(|row| row.0[counter].load(Relaxed))
                .sum()
        })
    }
}
