//! What the layers below need to know of a request for the rest of a download.

use std::sync::Arc;

use http::Extensions;
use tokio::time::Instant;

use super::outcome::Outcome;
use crate::error::ErrorKind;

/// Marks the request for the rest of a download.
#[derive(Clone)]
pub(crate) struct Resumption {
    /// The retries that the download has used since its last byte, this request included.
    pub(crate) retries: u32,
    /// Until this time the server may be restarting, so failures are retried beyond the usual
    /// count.
    pub(crate) restarted_by: Instant,
    pub(crate) member: Option<Arc<str>>,
}

impl Resumption {
    pub(crate) fn of(extensions: &Extensions) -> Option<&Self> {
        extensions.get()
    }

    /// The pool member that gave the first response, and so must give the rest.
    pub(crate) fn member(&self) -> Option<&str> {
        self.member.as_deref()
    }

    pub(crate) fn may_be_restarting(&self) -> bool {
        Instant::now() < self.restarted_by
    }

    /// Whether to wait and try again after an open circuit or a failed token fetch, either of which
    /// may clear by `restarted_by`.
    pub(crate) fn should_wait_out<R>(&self, outcome: &Outcome<R>, is_first_failure: bool) -> bool {
        let time_left = self.restarted_by - Instant::now();
        (outcome.result.as_ref()).is_err_and(|error| match error.kind() {
            ErrorKind::CircuitOpen => error.retry_after().is_some_and(|wait| wait < time_left),
            // The first failure always gets another try, since one hung fetch can outlast
            // `restarted_by`.
            ErrorKind::Token => is_first_failure || self.may_be_restarting(),
            _ => false,
        })
    }
}
