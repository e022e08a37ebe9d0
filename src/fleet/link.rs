//! Whether the store is answering, and when to ask it again.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Fleet;
use crate::call::Call;
use crate::dependency::Dependency;
use crate::telemetry::{EventKind, Observer};

/// How soon a store that failed is tried again. No call waits for that.
pub(crate) const RETRY: Duration = Duration::from_millis(500);
/// How long after that a failure is believed, if there were no calls to prompt a try.
const BELIEVED: Duration = Duration::from_secs(2);
/// Failures this close together are one outage.
const ONE_OUTAGE: Duration = Duration::from_secs(30);

/// Each key has its own, since a cluster can lose some keys and keep others.
#[derive(Debug, Default)]
pub(crate) struct Link {
    /// A time, not a flag, so that a task that is lost with its runtime blocks nothing for good.
    asking_until: Option<Instant>,
    failed_at: Option<Instant>,
}

impl Link {
    pub(crate) fn is_down(&self, now: Instant, fleet: &Fleet) -> bool {
        self.failed_at
            .is_some_and(|at| now < at + RETRY + fleet.timeout + BELIEVED)
    }

    pub(crate) fn is_asking(&self, now: Instant) -> bool {
        self.asking_until.is_some_and(|until| now < until)
    }

    /// Whether to ask now. If so, the question counts as on its way.
    pub(crate) fn start(&mut self, now: Instant, fleet: &Fleet) -> bool {
        let ask = !self.is_asking(now) && self.failed_at.is_none_or(|at| now >= at + RETRY);
        if ask {
            self.asking_until = Some(now + fleet.reply_limit());
        }
        ask
    }

    /// Notes how a question ended, and returns what that says about an outage.
    pub(crate) fn finish(&mut self, now: Instant, answered: bool) -> Option<EventKind> {
        self.asking_until = None;
        if answered {
            return self.failed_at.take().map(|_| EventKind::FleetRejoined);
        }
        self.failed_at = Some(now);
        Some(EventKind::FleetUnreachable)
    }
}

/// When any key's link last failed, unless one has come back since.
#[derive(Default)]
pub(crate) struct Outages(Mutex<Option<Instant>>);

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

    pub(crate) fn report(&self, fleet: &Fleet, event: Option<EventKind>) {
        let Some(event) = event else { return };
        let mut last_failure = fleet.outages.0.lock();
        let is_news = match event {
            EventKind::FleetRejoined => last_failure.take().is_some(),
            _ => (last_failure.replace(Instant::now())).is_none_or(|at| at.elapsed() > ONE_OUTAGE),
        };
        drop(last_failure);
        if is_news {
            self.observer.emit(&self.dependency, event);
        }
    }
}
