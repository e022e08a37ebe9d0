//! One circuit serves all clients, so a failure that a client brought about must not count.

use std::convert::Infallible;
use std::time::Duration;

use http::StatusCode;
use http::request::Parts;
use tokio::time::Instant;

use crate::body::{Progress, Upload};
use crate::call::{Call, CallResult};
use crate::classify::Health;
use crate::grpc;
use crate::policy::DidNotAct;
use crate::service::{Admission, Gate};

/// A failure does not count if the client's deadline allowed less than this.
const SHORT_DEADLINE: Duration = Duration::from_secs(1);
/// A request is late if its upload and queueing took longer than this, or than a tenth of its
/// deadline.
const MAX_START_DELAY: Duration = Duration::from_secs(1);

/// Sits below the breaker and the limits, and makes such failures neutral.
pub(super) struct Blame {
    pub(super) upload: Option<Upload>,
    /// The call's deadline, if it came with the request.
    pub(super) clients_deadline: Option<Instant>,
    /// Whether a slow success counts against the server too.
    pub(super) answers_are_timed: bool,
}

impl Gate for Blame {
    type Permit = ();
    type Claim = Infallible;

    fn try_admit(&self, _: &mut Call, _: &Parts) -> Result<Option<()>, Infallible> {
        Ok(Some(()))
    }

    fn admit(&self, claim: &mut Infallible) -> Admission<()> {
        match *claim {}
    }

    fn settle<R>(&self, call: &mut Call, (): (), result: &mut CallResult<R>) {
        let turned_away = result.as_ref().is_ok_and(|response| {
            response.status() == StatusCode::REQUEST_TIMEOUT
                || response.extensions().get::<DidNotAct>().is_some()
        });
        let excused = match call.verdict.health {
            Health::Failure => {
                turned_away || self.request_was_late(call) || self.deadline_was_short(call)
            }
            Health::Success => self.answers_are_timed && self.request_was_late(call),
            // A handler that throttles one client says nothing about the room for others.
            Health::Throttled | Health::Neutral => true,
        };
        if excused {
            call.verdict = call.verdict.with_health(Health::Neutral);
        }
    }
}

impl Blame {
    /// Whether the handler got the whole request late, or never.
    fn request_was_late(&self, call: &Call) -> bool {
        let complete = match self.upload.as_ref().map(Upload::progress) {
            Some(Progress::Failed | Progress::Starved { .. }) => return true,
            Some(Progress::Ended { at, .. } | Progress::Sending { since: at, .. }) => at,
            Some(Progress::Unread) | None => call.now,
        };
        let prompt = call.deadline.map_or(MAX_START_DELAY, |deadline| {
            MAX_START_DELAY.min((deadline - call.started) / 10)
        });
        complete - call.started > prompt
    }

    /// Whether the client's deadline was very short or has passed. A handler that passes it on can
    /// then fail with any error, even at once.
    fn deadline_was_short(&self, call: &Call) -> bool {
        self.clients_deadline.is_some_and(|deadline| {
            deadline - call.started < SHORT_DEADLINE || grpc::is_due(Some(deadline))
        })
    }
}
