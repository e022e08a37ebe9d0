//! Every interleaving of the crate's one atomics protocol, checked by loom on its real source.

#[path = "../../src/state/summarized.rs"]
mod summarized;

/// Takes the place of src/state/sync.rs.
mod sync {
    pub use loom::sync::MutexGuard;
    pub use loom::sync::atomic::AtomicU64;

    #[derive(Debug)]
    pub struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }
}

use loom::sync::Arc;
use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use loom::thread::{JoinHandle, spawn};

use summarized::{Summarize, Summarized};

impl Summarize for u64 {
    fn summary(&self) -> u64 {
        *self
    }
}

/// Adds two, passing through an odd value that nobody may see.
fn add_two(shared: &Arc<Summarized<u64>>) -> JoinHandle<()> {
    let shared = shared.clone();
    spawn(move || {
        let mut value = shared.lock();
        *value += 1;
        loom::thread::yield_now();
        *value += 1;
    })
}

#[test]
fn racing_updates_leave_the_summary_of_the_last() {
    loom::model(|| {
        let shared = Arc::new(Summarized::new(0));
        for writer in [add_two(&shared), add_two(&shared)] {
            writer.join().unwrap();
        }
        assert_eq!((shared.summary(), *shared.lock()), (4, 4));
    });
}

#[test]
fn a_reader_sees_only_finished_values_and_never_goes_back() {
    loom::model(|| {
        let shared = Arc::new(Summarized::new(0));
        let writers = [add_two(&shared), add_two(&shared)];
        let (first, second) = (shared.summary(), shared.summary());
        assert!(first % 2 == 0 && second % 2 == 0 && first <= second);
        for writer in writers {
            writer.join().unwrap();
        }
    });
}

#[test]
fn the_summary_is_no_older_than_a_value_seen_under_the_lock() {
    loom::model(|| {
        let shared = Arc::new(Summarized::new(0));
        let writer = add_two(&shared);
        let value = shared.lock();
        assert_eq!(shared.summary(), *value);
        drop(value);
        writer.join().unwrap();
    });
}

#[test]
fn a_summary_brings_the_writes_that_came_before_it() {
    loom::model(|| {
        let shared = Arc::new((Summarized::new(0), AtomicBool::new(false)));
        let writing = shared.clone();
        let writer = spawn(move || {
            writing.1.store(true, Relaxed);
            writing.0.update(|value| *value = 1);
        });
        assert!(shared.0.summary() == 0 || shared.1.load(Relaxed));
        writer.join().unwrap();
    });
}
