//! The headers that providers have invented.

use std::time::Duration;

use http::HeaderMap;

use crate::header::SHOULD_RETRY;

/// Delays in milliseconds, from OpenAI, Azure and AWS.
pub(crate) const DELAYS_IN_MILLISECONDS: [&str; 3] =
    ["retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after"];

/// Envoy's mark on a refusal by its limiter, which it reports to a gRPC client as UNAVAILABLE.
pub(crate) const RATE_LIMITED: &str = "x-envoy-ratelimited";

pub(super) const STRIPE_SHOULD_RETRY: &str = "stripe-should-retry";
/// Headers that say whether to send the request again: `true` or `false`.
pub(crate) const RETRY_RULINGS: [&str; 2] = [SHOULD_RETRY, STRIPE_SHOULD_RETRY];

pub(crate) fn remove_retry_rulings(headers: &mut HeaderMap) {
    for name in RETRY_RULINGS {
        headers.remove(name);
    }
}

/// Whether a header may be about a quota.
#[inline]
pub(crate) fn is_about_quota(name: &str) -> bool {
    [
        "ratelimit",
        "x-ratelimit-",
        "x-rate-limit-",
        "anthropic-ratelimit-",
    ]
    .iter()
    .any(|prefix| name.starts_with(prefix))
}

/// What a quota's headers do not say, but their names give away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Convention {
    /// It resets within this time.
    Window(Duration),
    /// The reset is when it will be full, and it refills all the while.
    RefillsSteadily,
    /// A bare number in the reset is certainly seconds.
    Seconds,
    /// It frees up as calls end, not as time passes.
    Concurrency,
}

const fn window(seconds: u64) -> Convention {
    Convention::Window(Duration::from_secs(seconds))
}

/// How the name starts, how it ends, and what that means. The first row that fits decides.
const CONVENTIONS: &[(&str, &str, Convention)] = &[
    // Anthropic
    ("anthropic-", "", Convention::RefillsSteadily),
    // Kong
    ("", "-second", window(1)),
    ("", "-minute", window(60)),
    ("", "-hour", window(3600)),
    ("", "-day", window(86_400)),
    // LiteLLM names the owner of the quota, and sends no reset.
    ("", "-max_parallel_requests", Convention::Concurrency),
    ("x-ratelimit-api_key-", "", window(60)),
    ("x-ratelimit-end_user-", "", window(60)),
    ("x-ratelimit-model_per_key-", "", window(60)),
    ("x-ratelimit-team-", "", window(60)),
    ("x-ratelimit-team_member-", "", window(60)),
    ("x-ratelimit-user-", "", window(60)),
    // Azure OpenAI
    ("x-", "-requests", Convention::Seconds),
    ("x-", "-tokens", Convention::Seconds),
    // The IETF drafts
    ("ratelimit-", "", Convention::Seconds),
];

/// For the headers with this text before and after the word `remaining`, `limit` or `reset`.
pub(crate) fn convention(before: &str, after: &str) -> Option<Convention> {
    CONVENTIONS
        .iter()
        .find(|(start, end, _)| before.starts_with(start) && after.ends_with(end))
        .map(|(.., convention)| *convention)
}
