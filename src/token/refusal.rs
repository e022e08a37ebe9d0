//! Recognises an answer that refuses the token, and says whether the request may go again.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode};

use super::cache::Cache;
use super::layer::TokenLayer;
use crate::body::{BodyEnd, BodyWatcher};
use crate::call::{Call, CallResult};
use crate::grpc::{self, Pushback};
use crate::header;
use crate::report::StopReason;

#[derive(Clone, Copy)]
pub(super) struct Refusal {
    /// The refusal proves that the server did not process the request.
    is_proof: bool,
    /// The server sent a delay, such as `Retry-After`, so the request must not be sent again at
    /// once.
    names_a_delay: bool,
}

impl Refusal {
    /// `Some` if the result refuses the token. If it proves that the request was not processed,
    /// records that in the call.
    pub(super) fn of<R>(
        layer: &TokenLayer,
        call: &mut Call,
        result: &CallResult<R>,
    ) -> Option<Self> {
        let response = result.as_ref().ok()?;
        let headers = response.headers();
        // RFC 9110 has 401 mean that the request "has not been applied".
        let says_unapplied = match response.status() {
            StatusCode::UNAUTHORIZED => true,
            _ if call.request.grpc && is_unauthenticated(headers) => layer.trusts_unauthenticated,
            _ => return None,
        };
        // After a redirect or a retry below, a 401 proves nothing about the earlier requests.
        let is_proof =
            says_unapplied && !call.attempts.processed_before_last && !forbids_a_repeat(headers);
        call.attempts.processed &= !is_proof;
        let names_a_delay = call.verdict.delay.is_some_and(|delay| !delay.is_zero())
            || !matches!(grpc::pushback(headers), Pushback::Absent);
        Some(Self {
            is_proof,
            names_a_delay,
        })
    }

    pub(super) fn permits_repeat(self, call: &Call) -> Result<(), StopReason> {
        if self.names_a_delay {
            Err(StopReason::NotRetryable)
        } else if self.is_proof || call.repeatable || call.request.keyed {
            Ok(())
        } else {
            Err(StopReason::NotSafeToRepeat)
        }
    }
}

fn is_unauthenticated(headers: &HeaderMap) -> bool {
    grpc::status(headers) == Some(grpc::UNAUTHENTICATED)
}

fn forbids_a_repeat(headers: &HeaderMap) -> bool {
    let mut rulings = headers
        .get_all(header::SHOULD_RETRY)
        .iter()
        .filter_map(header::text);
    rulings.any(|ruling| ruling.eq_ignore_ascii_case("false"))
}

/// Replaces a token that a gRPC server refuses in trailers. It is too late to send that call again,
/// but the next one gets a new token.
pub(super) struct TrailerWatcher {
    pub(super) cache: Arc<Cache>,
    pub(super) fetch_timeout: Duration,
}

impl BodyWatcher for TrailerWatcher {
    fn ended(&self, serial: u64, end: BodyEnd<'_>) {
        if matches!(end, BodyEnd::GrpcTrailers(trailers) if is_unauthenticated(trailers)) {
            self.cache.refused(serial, self.fetch_timeout);
        }
    }
}
