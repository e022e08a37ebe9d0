//! Quotas spread over three headers whose names differ in one word: `remaining`, `limit`, `reset`.
//!
//! That is the shape of the early IETF drafts, `X-RateLimit-*`, GitHub, OpenAI and Anthropic.

use std::time::Duration;

use http::HeaderMap;
use jiff::Timestamp;

use super::reset::Reset;
use super::{Quota, Quotas, UNSTATED_RESET, count, id, text};

const IETF: &str = "ratelimit";
const ANTHROPIC: &str = "anthropic-ratelimit-";

/// Gateways such as Kong end the name with the window and send no reset.
const WINDOWS: [(&str, u64); 4] = [
    ("-second", 1),
    ("-minute", 60),
    ("-hour", 3600),
    ("-day", 86_400),
];

#[inline]
pub(super) fn is_member(name: &str) -> bool {
    [IETF, "x-ratelimit-", "x-rate-limit-", ANTHROPIC]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

pub(super) fn read(headers: &HeaderMap, now: Timestamp, quotas: &mut Quotas) {
    let members = headers
        .keys()
        .map(|name| name.as_str())
        .filter(|name| is_member(name));
    for (before, after) in members.filter_map(|name| name.split_once("remaining")) {
        quotas.extend(
            Family {
                headers,
                before,
                after,
            }
            .quota(now),
        );
    }
}

/// The headers whose names have the same text around the one word.
struct Family<'a> {
    headers: &'a HeaderMap,
    before: &'a str,
    after: &'a str,
}

impl Family<'_> {
    fn quota(&self, now: Timestamp) -> Option<Quota> {
        let remaining = count(self.get("remaining")?)?;
        let mut quota = Quota::new(remaining, self.window());
        if let Some(text) = self.get("reset-after").or_else(|| self.get("reset")) {
            let reset = Reset::parse(text)?;
            quota.reset = reset.time_left(self.headers, now);
            quota.unit_unsure = matches!(reset, Reset::Number(_)) && self.before.starts_with("x-");
            // Both OpenAI, which alone writes units, and Anthropic name the time to a full quota.
            quota.refills_steadily =
                matches!(reset, Reset::After(_)) || self.before.starts_with(ANTHROPIC);
        }
        Some(Quota {
            id: id((self.before, self.after)),
            limit: self.get("limit").and_then(count),
            weighted: self.before.contains("token") || self.after.contains("token"),
            ..quota
        })
    }

    fn get(&self, word: &str) -> Option<&str> {
        let is_named = |name: &str| {
            name.strip_prefix(self.before)?
                .strip_suffix(self.after)
                .map(|rest| rest == word)
        };
        let (_, value) = self
            .headers
            .iter()
            .find(|(name, _)| is_named(name.as_str()) == Some(true))?;
        text(value)
    }

    fn window(&self) -> Duration {
        let named = WINDOWS
            .iter()
            .find(|(suffix, _)| self.after.ends_with(suffix));
        named.map_or(UNSTATED_RESET, |&(_, seconds)| Duration::from_secs(seconds))
    }
}
