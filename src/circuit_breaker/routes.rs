//! The routes and the credentials of one dependency whose latest attempts have failed.

use super::machine::Ticket;
use crate::call::Call;

/// Bounds the memory and the search. The route that failed longest ago makes room.
const MAX_ROUTES: usize = 32;
/// A route that has failed this often in a row, while others worked, is broken.
const BROKEN_AFTER: u32 = 3;
/// A route is forgotten when other routes have been answered this often since it last failed.
const FORGOTTEN_AFTER: u32 = 1000;

/// What an attempt asks for and who asks, either of which may be why it fails.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Source {
    route: u64,
    credential: u64,
}

impl Source {
    pub(super) fn of(call: &Call) -> Self {
        Self {
            route: call.route(),
            credential: call.credential.unwrap_or_default(),
        }
    }
}

/// Judges routes and credentials by the same rules, each apart from the other.
#[derive(Debug, Default)]
pub(super) struct FailingSources {
    routes: Failing,
    credentials: Failing,
}

impl FailingSources {
    pub(super) fn failed(&mut self, source: Source, ticket: Ticket) -> bool {
        // A broken credential fails on every route, so its failures do not count against routes.
        self.credentials.failed(source.credential, ticket)
            || self.routes.failed(source.route, ticket)
    }

    pub(super) fn answered(&mut self, source: Source, ticket: Ticket) {
        self.routes.answered(source.route, ticket);
        self.credentials.answered(source.credential, ticket);
    }

    /// Whether every failure is that of a broken route, or every one that of a broken credential.
    pub(super) fn are_explained(&self) -> bool {
        self.routes.unexplained() == 0 || self.credentials.unexplained() == 0
    }

    pub(super) fn may_pass(&self, source: Source) -> bool {
        self.routes.may_pass(source.route) || self.credentials.may_pass(source.credential)
    }

    pub(super) fn keep_broken(&mut self) {
        self.routes.keep_broken();
        self.credentials.keep_broken();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.routes.is_empty() && self.credentials.is_empty()
    }
}

/// Failing routes. For credentials, read "credential" for "route".
#[derive(Debug, Default)]
struct Failing(Vec<Route>);

#[derive(Debug)]
struct Route {
    id: u64,
    first_failure: Ticket,
    /// The first attempt sent after that which another route has answered.
    others_work: Option<Ticket>,
    /// The failures of attempts that were sent after that one in turn.
    failures: u32,
    answers_since_failure: u32,
}

impl Route {
    fn is_broken(&self) -> bool {
        self.failures >= BROKEN_AFTER
    }
}

impl Failing {
    /// Returns whether the route was known to be broken, in which case the failure does not count.
    fn failed(&mut self, id: u64, ticket: Ticket) -> bool {
        let known = self.0.iter().position(|route| route.id == id);
        let mut route = known.map_or(
            Route {
                id,
                first_failure: ticket,
                failures: 0,
                others_work: None,
                answers_since_failure: 0,
            },
            |index| self.0.remove(index),
        );
        let was_broken = route.is_broken();
        if route.others_work.is_some_and(|other| ticket > other) {
            route.failures = route.failures.saturating_add(1);
        }
        route.answers_since_failure = 0;
        if self.0.len() == MAX_ROUTES {
            self.0.remove(0);
        }
        self.0.push(route);
        was_broken
    }

    fn answered(&mut self, id: u64, ticket: Ticket) {
        self.0.retain_mut(|route| {
            // Only an attempt that was sent after the first failure counts.
            let is_later = ticket > route.first_failure;
            route.others_work = route.others_work.or(is_later.then_some(ticket));
            route.answers_since_failure += 1;
            !(is_later && route.id == id) && route.answers_since_failure < FORGOTTEN_AFTER
        });
    }

    /// How many routes are failing in what may be an outage, since they are not known to be broken.
    fn unexplained(&self) -> usize {
        self.0.iter().filter(|route| !route.is_broken()).count()
    }

    /// Whether an open circuit has no evidence against this route. That costs a dead upstream a
    /// call for each route, until more are failing than can be tracked.
    fn may_pass(&self, id: u64) -> bool {
        self.unexplained() > 0
            && self.0.len() < MAX_ROUTES
            && self.0.iter().all(|route| route.id != id)
    }

    /// Starts afresh with every route but the broken ones.
    fn keep_broken(&mut self) {
        self.0.retain(Route::is_broken);
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
