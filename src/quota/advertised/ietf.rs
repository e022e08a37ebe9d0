//! The `RateLimit` structured field of the later IETF drafts.

use std::time::Duration;

use http::HeaderMap;
use sfv::{BareItem, Dictionary, Item, List, ListEntry, Parser};

use super::{Quota, Quotas, UNSTATED_RESET, id, text};

pub(super) fn read(headers: &HeaderMap, quotas: &mut Quotas) {
    let Some(state) = field(headers, "ratelimit") else {
        return;
    };
    if let Ok(limits) = Parser::new(&state).parse::<List>() {
        let policies = field(headers, "ratelimit-policy")
            .and_then(|text| Parser::new(&text).parse::<List>().ok());
        let policies = policies.unwrap_or_default();
        quotas.extend(items(&limits).filter_map(|limit| named(limit, &policies)));
    } else if let Ok(members) = Parser::new(&state.to_ascii_lowercase()).parse::<Dictionary>() {
        quotas.extend(unnamed(&members));
    }
}

/// Draft 10: `"burst";r=50;t=30`, with the policy `"burst";q=100;w=60`.
fn named(limit: &Item, policies: &List) -> Option<Quota> {
    let policy = items(policies).find(|policy| policy.bare_item == limit.bare_item);
    let of_policy = |key: &str| policy?.params.get(key);
    let reset = match limit.params.get("t").or_else(|| of_policy("w")) {
        Some(seconds) => Duration::from_secs(integer(seconds)?),
        None => UNSTATED_RESET,
    };
    let weighted = match of_policy("qu").and_then(word) {
        // That frees up as calls end, not as time passes.
        Some("concurrent-requests") => return None,
        unit => unit.is_some_and(|unit| !matches!(unit, "requests" | "request")),
    };
    Some(Quota {
        id: id(word(&limit.bare_item)),
        limit: of_policy("q").and_then(integer),
        weighted,
        ..Quota::new(integer(limit.params.get("r")?)?, reset)
    })
}

/// Draft 7: `limit=100, remaining=50, reset=5`.
fn unnamed(members: &Dictionary) -> Option<Quota> {
    let member = |key: &str| integer(&item(members.get(key)?)?.bare_item);
    Some(Quota {
        limit: member("limit"),
        ..Quota::new(member("remaining")?, Duration::from_secs(member("reset")?))
    })
}

/// A field may be spread over several lines.
fn field(headers: &HeaderMap, name: &str) -> Option<String> {
    let lines: Vec<&str> = headers
        .get_all(name)
        .iter()
        .map(text)
        .collect::<Option<_>>()?;
    (!lines.is_empty()).then(|| lines.join(","))
}

fn items(list: &List) -> impl Iterator<Item = &Item> {
    list.iter().filter_map(item)
}

fn item(entry: &ListEntry) -> Option<&Item> {
    match entry {
        ListEntry::Item(item) => Some(item),
        ListEntry::InnerList(_) => None,
    }
}

fn integer(value: &BareItem) -> Option<u64> {
    i64::from(value.as_integer()?).try_into().ok()
}

/// Names should be quoted, but early implementations leave them bare.
fn word(value: &BareItem) -> Option<&str> {
    value
        .as_string()
        .map(|text| text.as_str())
        .or_else(|| Some(value.as_token()?.as_str()))
}
