use std::time::Duration;

use http::header::CONTENT_LENGTH;
use http::{Method, StatusCode};

use crate::classify::{ClassifyResponse, LookAhead, ResponseView, Verdict};
use crate::header;
use crate::provider::Opening;

/// How far to read ahead for the first token. The size allows for pings, and for opening events
/// that repeat the request's instructions and tools. The time is what the providers' SDKs allow for
/// a whole answer.
const FIRST_TOKEN: LookAhead = LookAhead::first_token(1024 * 1024, Duration::from_secs(600));

/// Finds the 200s that are failures.
pub(super) struct LlmClassifier;

impl ClassifyResponse for LlmClassifier {
    fn classify(&self, response: &ResponseView<'_>, verdict: Verdict) -> Verdict {
        // A proxy can end a response cleanly when the server behind it dies. But an empty body is a
        // valid answer to some requests, unless it is an event stream.
        let was_cut_short = (response.whole_body())
            .is_some_and(|body| !body.is_empty() || response.is_event_stream());
        match opening(response) {
            Some(Opening::Failed(verdict)) => verdict,
            Some(Opening::Preamble) if was_cut_short => Verdict::transient(),
            _ => verdict,
        }
    }

    fn look_ahead(&self, response: &ResponseView<'_>) -> Option<LookAhead> {
        // A gateway may have labelled the provider's JSON as something else.
        if response.status() == StatusCode::TOO_MANY_REQUESTS {
            return Some(LookAhead::ERROR_BODY);
        }
        (opening(response)? == Opening::Preamble).then_some(FIRST_TOKEN)
    }
}

fn opening(response: &ResponseView<'_>) -> Option<Opening> {
    let (body, whole) = (response.body_start(), response.whole_body().is_some());
    if response.status() != StatusCode::OK || response.method() == Method::HEAD {
        None
    } else if response.is_event_stream() {
        Some(Opening::of_stream(body, response.preamble_length(), whole))
    } else {
        may_be_error_document(response).then(|| Opening::of_document(body, whole))
    }
}

fn may_be_error_document(response: &ResponseView<'_>) -> bool {
    let length = (response.headers().get(CONTENT_LENGTH)).and_then(header::parse::<usize>);
    response.method() == Method::POST
        && header::has_content_type(response.headers(), "application/json")
        && length.is_none_or(|length| length <= LookAhead::ERROR_BODY.max_bytes)
}
