//! The routes of one dependency whose latest attempts have failed.

use super::machine::Ticket;

/// Bounds the memory and the search. The route that failed longest ago makes room.
const MAX_ROUTES: usize = 32;
/// With more routes than this failing, the outage is taken to be the whole dependency's.
const FEW: usize = 3;
/// A route that has failed this often in a row, while others worked, is broken by itself.
const BROKEN_AFTER: u32 = 3;
/// A route is forgotten when other routes have been answered this often since it last failed.
const FORGOTTEN_AFTER: u32 = 1000;

#[derive(Debug, Default)]
pub(super) struct FailingRoutes(Vec<Route>);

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

impl FailingRoutes {
    /// Returns whether the route was known to be broken, so that this says nothing of the rest.
    pub(super) fn failed(&mut self, id: u64, ticket: Ticket) -> bool {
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

    pub(super) fn answered(&mut self, id: u64, ticket: Ticket) {
        self.0.retain_mut(|route| {
            // An answer to an earlier attempt says nothing of the time since.
            let is_news = ticket > route.first_failure;
            route.others_work = route.others_work.or(is_news.then_some(ticket));
            route.answers_since_failure += 1;
            !(is_news && route.id == id) && route.answers_since_failure < FORGOTTEN_AFTER
        });
    }

    /// How many routes are failing in what may be an outage, since they are not known to be broken.
    pub(super) fn unexplained(&self) -> usize {
        self.0.iter().filter(|route| !route.is_broken()).count()
    }

    /// Whether an open circuit has no evidence against this route.
    pub(super) fn spares(&self, id: u64) -> bool {
        (1..=FEW).contains(&self.unexplained()) && self.0.iter().all(|route| route.id != id)
    }

    /// Starts afresh with every route but the broken ones.
    pub(super) fn keep_broken(&mut self) {
        self.0.retain(Route::is_broken);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
