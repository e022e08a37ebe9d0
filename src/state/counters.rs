//! Counters that threads can raise without fighting over a cache line.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

const STRIPES: usize = 8;
/// Stripes cost a kilobyte, so only counters that prove busy get them.
const BUSY: u64 = 1024;

type Row<const N: usize> = [AtomicU64; N];

#[derive(Debug)]
pub(crate) struct Counters<const N: usize> {
    first: Row<N>,
    stripes: OnceLock<Box<[CachePadded<Row<N>>; STRIPES]>>,
}

impl<const N: usize> Counters<N> {
    #[inline]
    pub(crate) fn increment(&self, counter: usize) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed));

        if let Some(stripes) = self.stripes.get() {
            let stripe = STRIPE.try_with(|stripe| *stripe).unwrap_or(0);
            stripes[stripe % STRIPES][counter].fetch_add(1, Relaxed);
        } else if self.first[counter].fetch_add(1, Relaxed) >= BUSY {
            self.stripes
                .get_or_init(|| Box::new(std::array::from_fn(|_| CachePadded::new(zeros()))));
        }
    }

    pub(crate) fn read(&self) -> [u64; N] {
        let stripes = self.stripes.get().map_or(&[][..], |stripes| &stripes[..]);
        std::array::from_fn(|counter| {
            let striped: u64 = stripes.iter().map(|row| row[counter].load(Relaxed)).sum();
            self.first[counter].load(Relaxed) + striped
        })
    }
}

impl<const N: usize> Default for Counters<N> {
    fn default() -> Self {
        Self {
            first: zeros(),
            stripes: OnceLock::new(),
        }
    }
}

fn zeros<const N: usize>() -> Row<N> {
    std::array::from_fn(|_| AtomicU64::new(0))
}
