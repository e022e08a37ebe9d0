//! Runs scenarios on every core, and survives one that panics or spins.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::scenario::Scenario;

/// Paused time stands still while a task spins, so only the real clock can catch that.
const REAL_TIME_LIMIT: Duration = Duration::from_secs(60);

/// Gives each scenario's result, or why it has none, in the order of the scenarios.
pub fn map<T: Send + 'static>(
    scenarios: &[Scenario],
    judge: impl Fn(&Scenario) -> T + Copy + Send + Sync + 'static,
) -> Vec<Result<T, &'static str>> {
    let next = AtomicUsize::new(0);
    let results = Mutex::new(Vec::new());
    let work = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(scenario) = scenarios.get(index).cloned() else {
                return;
            };
            let result = isolated(move || judge(&scenario));
            results.lock().push((index, result));
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(work);
        }
    });
    let mut results = results.into_inner();
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// A thread that overruns cannot be stopped, so it is left to end with the process.
pub fn isolated<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, &'static str> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(work()).is_ok());
    let result = receiver.recv_timeout(REAL_TIME_LIMIT);
    result.map_err(|error| match error {
        RecvTimeoutError::Timeout => "never ends, in real time",
        RecvTimeoutError::Disconnected => "panicked",
    })
}
