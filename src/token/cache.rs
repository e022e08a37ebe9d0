//! The token that all calls share, and their wait for the next one.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::fetch::{self, Failure, Source};
use super::renewal::{Fetch, Issued, Lookup, Renewal};
use crate::error::{Error, Fault};
use crate::state::shutdown;
use crate::{clock, jitter};

/// The serial number of the latest fetch to end, and what it brought.
type Latest = Option<(u64, Result<Issued, Failure>)>;

pub(super) struct Cache {
    pub(super) id: NonZeroU64,
    pub(super) source: Source,
    /// Names the layer in logs.
    pub(super) origin: String,
    renewal: Mutex<Renewal>,
    latest: watch::Sender<Latest>,
}

impl Cache {
    pub(super) fn new(source: Source, origin: String) -> Arc<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            id: NonZeroU64::MIN.saturating_add(MADE.fetch_add(1, Ordering::Relaxed)),
            source,
            origin,
            renewal: Mutex::new(Renewal::new()),
            latest: watch::Sender::new(None),
        })
    }

    pub(super) fn lookup(self: &Arc<Self>, now: Instant, timeout: Duration) -> Lookup {
        self.decide(timeout, |renewal| renewal.lookup(now, timeout))
    }

    /// The server refused this token. `None` if there is to be no other for now.
    pub(super) fn refused(self: &Arc<Self>, serial: u64, timeout: Duration) -> Option<Lookup> {
        self.decide(timeout, |renewal| {
            renewal.refused(serial, Instant::now(), timeout)
        })
    }

    pub(super) fn helped(&self, serial: u64) {
        self.renewal.lock().helped(serial);
    }

    /// Starts the fetch that a decision calls for, once the lock is released.
    fn decide<T>(self: &Arc<Self>, timeout: Duration, decide: impl FnOnce(&mut Renewal) -> T) -> T {
        let mut renewal = self.renewal.lock();
        let (decision, unstarted) = (decide(&mut renewal), renewal.take_unstarted());
        drop(renewal);
        if let Some(fetch) = unstarted {
            fetch::spawn(self.clone(), fetch, timeout);
        }
        decision
    }

    /// Records how a fetch ended, and wakes the calls that wait for it.
    pub(super) fn finish(&self, serial: u64, result: Result<(Issued, Option<Duration>), Failure>) {
        let now = Instant::now();
        match &result {
            Ok((token, lifetime)) => self.renewal.lock().fetched(token.clone(), *lifetime, now),
            Err(_) => self.renewal.lock().failed(serial, now, jitter::draw()),
        }
        self.latest.send_if_modified(|latest| {
            let is_news = latest.as_ref().is_none_or(|(last, _)| *last < serial);
            if is_news {
                *latest = Some((serial, result.map(|(token, _)| token)));
            }
            is_news
        });
    }

    /// Returns the token, waiting for a fetch if `lookup` says so. The deadline or a shutdown ends
    /// the wait.
    pub(super) async fn get(
        &self,
        lookup: Lookup,
        deadline: Option<Instant>,
    ) -> Result<Issued, Error> {
        match lookup {
            Lookup::Use(token) => Ok(token),
            Lookup::Wait(fetch) => self.wait(fetch, deadline).await,
            Lookup::WaitOrUse(fetch, limit, token) => {
                let limit = Some(clock::within(deadline, limit));
                Ok(self.wait(fetch, limit).await.unwrap_or(token))
            }
        }
    }

    async fn wait(&self, fetch: Fetch, deadline: Option<Instant>) -> Result<Issued, Error> {
        let mut latest = self.latest.subscribe();
        let has_ended =
            |latest: &Latest| matches!(latest, Some((last, _)) if *last >= fetch.serial);
        let limit = clock::within(deadline, fetch.overdue);
        let mut ended = None;
        shutdown::cut_short(async {
            let latest = timeout_at(limit, latest.wait_for(has_ended)).await;
            ended = latest.ok().and_then(|latest| latest.ok()?.clone());
        })
        .await;
        match ended {
            Some((_, result)) => result.map_err(Failure::into_error),
            None if shutdown::has_begun() => Err(Error::new(Fault::ShuttingDown)),
            None if limit == fetch.overdue => Err(Failure::TIMED_OUT.into_error()),
            None => Err(Error::new(Fault::Expired)),
        }
    }
}
