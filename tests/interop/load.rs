//! Workers that make uniquely named calls while a test disturbs the server.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tokio::task::JoinSet;

use crate::programs::until;
use crate::support::ms;

const CALLS_A_WORKER: usize = 10_000;

pub struct Load<E> {
    workers: JoinSet<Vec<(String, Result<(), E>)>>,
    progress: Arc<Progress>,
}

#[derive(Default)]
struct Progress {
    succeeded: AtomicUsize,
    stopped: AtomicBool,
}

impl<E: Send + 'static> Load<E> {
    pub fn start<F>(workers: usize, call: impl Fn(String) -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send,
    {
        let progress = Arc::<Progress>::default();
        let work = |worker| {
            let (call, progress) = (call.clone(), progress.clone());
            async move {
                let mut results = Vec::new();
                while results.len() < CALLS_A_WORKER && !progress.stopped.load(Relaxed) {
                    let name = format!("{worker}-{}", results.len());
                    let result = call(name.clone()).await;
                    match result {
                        Ok(()) => _ = progress.succeeded.fetch_add(1, Relaxed),
                        Err(_) => tokio::time::sleep(ms(10)).await,
                    }
                    results.push((name, result));
                }
                results
            }
        };
        let workers = (0..workers).map(work).collect();
        Self { workers, progress }
    }

    pub async fn wait_for_successes(&self, more: usize) {
        let succeeded = || self.progress.succeeded.load(Relaxed);
        let goal = succeeded() + more;
        until("calls succeed", || succeeded() >= goal).await;
    }

    /// Checks that the server `handled` no call twice and every successful call once, and returns
    /// each failure with whether the server handled that call.
    pub async fn reconcile<H>(self, handled: impl FnOnce() -> H) -> Vec<(E, bool)>
    where
        H: IntoIterator<Item = String>,
    {
        let results = self.finish().await;
        let mut seen = HashSet::new();
        for name in handled() {
            assert!(seen.insert(name.clone()), "{name} was handled twice");
        }
        let check = |(name, result): (String, Result<(), E>)| {
            let handled = seen.contains(&name);
            assert!(handled || result.is_err(), "{name} was never handled");
            Some((result.err()?, handled))
        };
        results.into_iter().filter_map(check).collect()
    }

    pub async fn finish(self) -> Vec<(String, Result<(), E>)> {
        self.progress.stopped.store(true, Relaxed);
        self.workers
            .join_all()
            .await
            .into_iter()
            .flatten()
            .collect()
    }
}
