//! What is particular to one provider or gateway. The rest of the crate names none.
//!
//! To add one, put a row in `errors.rs` or `headers.rs`, a sample answer in
//! `tests/providers/samples.rs`, and its source in `docs/providers.md`.

mod errors;
mod github;
pub(crate) mod headers;
mod json;
mod kubernetes;
#[cfg(feature = "llm")]
mod opening;
mod retry_info;
mod rule;

use std::time::Duration;

use http::StatusCode;
use http::header::CONTENT_TYPE;

use self::errors::RULES;
pub(crate) use self::github::{MAIN_RESOURCE, limits_every_resource, resource, resource_of};
#[cfg(feature = "redis")]
pub(crate) use self::github::{RESOURCE_PATHS, has_resources};
pub(crate) use self::kubernetes::idle_limit;
#[cfg(feature = "llm")]
pub(crate) use self::opening::Opening;
pub(crate) use self::retry_info::{delay_in_body, delay_in_grpc_status};
use crate::classify::{ResponseView, Verdict};
use crate::header;

/// Whether the body of an error response may change its verdict.
pub(crate) fn needs_body(response: &ResponseView<'_>) -> bool {
    let (status, headers) = (response.status(), response.headers());
    let may_matter = || {
        status == StatusCode::SERVICE_UNAVAILABLE
            || (RULES.iter()).any(|rule| rule.needs_body(status.as_u16(), headers))
    };
    github::may_be_throttling(response) || (may_be_document(response) && may_matter())
}

/// Whether the body may be JSON or XML. A 5xx must say so in `Content-Type`, so that calls do not
/// wait for error pages during an outage.
fn may_be_document(response: &ResponseView<'_>) -> bool {
    let labelled = match response.headers().get(CONTENT_TYPE).and_then(header::text) {
        // A request for a stream can have its JSON error labelled as one.
        Some(label) => (["json", "xml", "event-stream"].iter())
            .any(|word| rule::contains(label.as_bytes(), word)),
        None => response.status().is_client_error(),
    };
    let first = response.body_start().trim_ascii_start().first();
    labelled && first.is_none_or(|byte| b"{[<".contains(byte))
}

/// The meaning of an error response, where a provider gives it one of its own. `delay` is the wait
/// that it names in the usual ways.
pub(crate) fn verdict(response: &ResponseView<'_>, delay: Option<Duration>) -> Option<Verdict> {
    let (status, headers) = (response.status().as_u16(), response.headers());
    github::throttling(response, delay).or_else(|| {
        let rule = (RULES.iter()).find(|rule| rule.fits(status, headers, response.body_start()))?;
        Some((rule.verdict).with_delay(delay.filter(|_| rule.verdict.retry)))
    })
}
