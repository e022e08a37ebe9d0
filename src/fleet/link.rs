//! Whether the store is answering, and when to ask it again.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::Fleet;
use crate::call::Call;
use crate::dependency::Dependency;
use crate::telemetry::{EventKind, Observer};

/// How soon a store that failed is tried again. No call waits for that.
pub(crate) const RETRY: Duration = Duration::from_millis(500);
/// How long after that the store still counts as down, if no call has prompted another try.
const FAILURE_TTL: Duration = Duration::from_secs(2);
/// Failures this close together are one outage.
const ONE_OUTAGE: Duration = Duration::from_secs(30);

/// The state of one key's requests to the store. It is per key, since a Redis Cluster can lose some
/// keys and keep others.
#[derive(Debug, Default)]
pub(crate) struct Link {
    /// When the request in flight expires. A flag would stay set if its task's runtime shut down.
    asking_until: Option<Instant>,
    failed_at: Option<Instant>,
    rejoined_at: Option<Instant>,
}

/// How a request to the store ended.
pub(crate) struct Change {
    at: Instant,
    answered: bool,
    /// When the link's previous request failed, if it did.
    earlier_failure: Option<Instant>,
}

fn is_recent(failed_at: Instant, now: Instant, fleet: &Fleet) -> bool {
    now < failed_at + RETRY + fleet.timeout + FAILURE_TTL
}

impl Link {
    pub(crate) fn is_down(&self, now: Instant, fleet: &Fleet) -> bool {
        self.failed_at.is_some_and(|at| is_recent(at, now, fleet))
    }

    /// How much longer other processes may be unaware that the store is back. At worst one needs a
    /// timeout, the `RETRY` pause and a reply to find out.
    pub(crate) fn handover_left(&self, now: Instant, fleet: &Fleet) -> Duration {
        self.rejoined_at.map_or(Duration::ZERO, |at| {
            (RETRY + fleet.reply_limit()).saturating_sub(now - at)
        })
    }

    pub(crate) fn is_asking(&self, now: Instant) -> bool {
        self.asking_until.is_some_and(|until| now < until)
    }

    /// Whether to send a request now. If so, marks it as in flight.
    pub(crate) fn start(&mut self, now: Instant, fleet: &Fleet) -> bool {
        let ask = !self.is_asking(now) && self.failed_at.is_none_or(|at| now >= at + RETRY);
        if ask {
            self.asking_until = Some(now + fleet.reply_limit());
        }
        ask
    }

    /// Records how a request ended. The result is for [`Reporter::report`].
    pub(crate) fn finish(&mut self, now: Instant, answered: bool) -> Change {
        let earlier_failure = std::mem::replace(&mut self.failed_at, (!answered).then_some(now));
        self.asking_until = None;
        if answered && earlier_failure.is_some() {
            self.rejoined_at = Some(now);
        }
        Change {
            at: now,
            answered,
            earlier_failure,
        }
    }
}

/// An outage lasts from the first link's failure until no link is down.
#[derive(Default)]
pub(crate) struct Outage {
    /// `None` while there is no outage.
    last_failure: Option<Instant>,
    /// How many of the links that are down last failed at each time.
    down: BTreeMap<Instant, usize>,
}

impl Outage {
    fn record(&mut self, change: &Change, fleet: &Fleet) -> Option<EventKind> {
        let now = change.at;
        if let Some(links) = (change.earlier_failure).and_then(|at| self.down.get_mut(&at)) {
            *links = links.saturating_sub(1);
        }
        while let Some(oldest) = self.down.first_entry()
            && (*oldest.get() == 0 || !is_recent(*oldest.key(), now, fleet))
        {
            oldest.remove();
        }
        if change.answered {
            let ended = self.last_failure.take_if(|_| self.down.is_empty());
            return ended.map(|_| EventKind::FleetRejoined);
        }
        *self.down.entry(now).or_default() += 1;
        let is_news = (self.last_failure.replace(now)).is_none_or(|at| now - at > ONE_OUTAGE);
        is_news.then_some(EventKind::FleetUnreachable)
    }
}

/// Reports an outage once, however many keys notice it.
#[derive(Clone)]
pub(crate) struct Reporter {
    observer: Observer,
    dependency: Dependency,
}

impl Reporter {
    pub(crate) fn of(call: &Call) -> Self {
        Self {
            observer: call.observer.clone(),
            dependency: call.dependency.without_request(),
        }
    }

    pub(crate) fn report(&self, fleet: &Fleet, change: Change) {
        let event = fleet.outage.lock().record(&change, fleet);
        if let Some(event) = event {
            self.observer.emit(&self.dependency, event);
        }
    }
}
