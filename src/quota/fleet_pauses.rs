//! Passes a pause that a server asked of one process on to the others.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::pacer::LONGEST_PAUSE;
use crate::call::Call;
use crate::clock;
use crate::fleet::{Fleet, Link, Name, Reporter};
use crate::state::{Evictable, Keyed};

/// No call goes on news older than this. It is renewed at half that age, so busy clients never wait.
const FRESH: Duration = Duration::from_millis(100);
/// Added to a pause when it is passed on, so that a crowd of refusals takes few round trips.
const MARGIN: Duration = Duration::from_millis(10);
/// A pacer tests a longer pause after this, and may find it over.
const KEEP: Duration = Duration::from_secs(LONGEST_PAUSE as u64);

/// A quota that can be paused. It is made only when the store is about to be asked.
pub(super) struct Subject {
    pub(super) name: Name,
    pub(super) pause: Box<dyn FnOnce(Duration) + Send>,
}

pub(crate) struct Pauses {
    fleet: Fleet,
    watches: Keyed<Watch>,
}

#[derive(Default)]
struct Watch {
    news: Mutex<News>,
    heard: Arc<Notify>,
}

#[derive(Default)]
struct News {
    link: Link,
    heard_at: Option<Instant>,
    /// The last pause that was heard of, which is not applied twice.
    known: Option<u64>,
    told_until: Option<Instant>,
}

impl Evictable for Watch {
    fn is_at_rest(&self, now: Instant) -> bool {
        !self.news.lock().link.is_asking(now)
    }
}

impl Pauses {
    pub(crate) fn new(fleet: Fleet) -> Self {
        Self {
            fleet,
            watches: Keyed::default(),
        }
    }

    /// Keeps the news of a quota fresh, and returns a wait for it if it is not.
    pub(super) fn listen(
        &self,
        call: &Call,
        key: u64,
        subject: impl FnOnce() -> Subject,
    ) -> Option<BoxFuture<'static, ()>> {
        let now = call.now;
        let watch = self.watches.get_or_insert(key, now, Watch::default);
        let mut news = watch.news.lock();
        let age = news.heard_at.map_or(Duration::MAX, |at| now - at);
        let must_wait = age >= FRESH && !news.link.is_down(now, &self.fleet);
        let heard = must_wait.then(|| Arc::clone(&watch.heard).notified_owned());
        let ask = age >= FRESH / 2 && news.link.start(now, &self.fleet);
        drop(news);
        if ask {
            self.exchange(call, watch.into_owned(), subject(), Duration::ZERO);
        }
        let heard = heard?;
        // A slow store may take half of the time that a call has left, never all of it.
        let half_left = call
            .deadline
            .map_or(Duration::MAX, |deadline| (deadline - now) / 2);
        let limit = clock::after(now, self.fleet.reply_limit().min(half_left));
        Some(Box::pin(
            async move { drop(timeout_at(limit, heard).await) },
        ))
    }

    pub(super) fn tell(
        &self,
        call: &Call,
        key: u64,
        delay: Duration,
        subject: impl FnOnce() -> Subject,
    ) {
        let (now, delay) = (Instant::now(), delay.min(clock::FOREVER));
        let watch = self.watches.get_or_insert(key, now, Watch::default);
        let mut news = watch.news.lock();
        // The store forgets a long pause early, so it must then be told again.
        let until = now + delay.min(KEEP);
        if news.told_until.is_some_and(|told| told >= until) || news.link.is_down(now, &self.fleet)
        {
            return;
        }
        news.told_until = Some(until + MARGIN);
        drop(news);
        self.exchange(call, watch.into_owned(), subject(), delay + MARGIN);
    }

    fn exchange(&self, call: &Call, watch: Arc<Watch>, subject: Subject, delay: Duration) {
        let (fleet, reporter) = (self.fleet.clone(), Reporter::of(call));
        tokio::spawn(async move {
            let reply = fleet
                .in_time(fleet.store.pause(subject.name, delay, KEEP))
                .await;
            let now = Instant::now();
            let mut news = watch.news.lock();
            if let Some(Some(pause)) = reply
                && news.known.replace(pause.id) != Some(pause.id)
            {
                (subject.pause)(pause.left);
            }
            news.heard_at = reply.map(|_| now);
            let event = news.link.finish(now, reply.is_some());
            drop(news);
            watch.heard.notify_waiters();
            reporter.report(&fleet, event);
        });
    }
}
