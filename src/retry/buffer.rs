//! Reads whole responses inside the attempt, so that a bad body can be retried.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};

use crate::classify::{ClassifyResponse, LookAhead, ResponseView, Verdict};

/// A body that trickles for longer is passed on as a stream.
const MAX_TIME: Duration = Duration::from_secs(300);

pub(super) type Check = Arc<dyn Fn(&ResponseView<'_>, &[u8]) -> bool + Send + Sync>;

pub(super) struct Buffered {
    pub(super) max_bytes: usize,
    pub(super) check: Option<Check>,
}

/// Whether to buffer the body. Event streams and gRPC may never end, and the caller wants their
/// first part at once.
fn has_finite_body(response: &ResponseView<'_>) -> bool {
    let bodiless = response.method() == Method::HEAD
        || matches!(
            response.status(),
            StatusCode::NO_CONTENT | StatusCode::RESET_CONTENT
        );
    response.status().is_success()
        && !bodiless
        && !response.is_grpc()
        && !response.is_event_stream()
}

impl ClassifyResponse for Buffered {
    fn classify(&self, response: &ResponseView<'_>, verdict: Verdict) -> Verdict {
        match (&self.check, response.whole_body()) {
            (Some(is_good), Some(body))
                if has_finite_body(response) && !is_good(response, body) =>
            {
                Verdict::transient()
            }
            _ => verdict,
        }
    }

    fn look_ahead(&self, response: &ResponseView<'_>) -> Option<LookAhead> {
        has_finite_body(response).then_some(LookAhead::new(self.max_bytes, MAX_TIME))
    }
}
