//! The HTTP headers that several layers know, and values as servers really write them.

use std::str::FromStr;

use http::header::{CONTENT_TYPE, DATE};
use http::{HeaderMap, HeaderValue};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

pub(crate) const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// Says whether to send the request again: `true` or `false`.
pub(crate) const SHOULD_RETRY: &str = "x-should-retry";

/// The three forms of an HTTP date, without weekday and zone.
const DATE_FORMATS: [&str; 3] = [
    "%d %b %Y %H:%M:%S",
    "%d-%b-%y %H:%M:%S",
    "%b %d %H:%M:%S %Y",
];

/// The value without the spaces around it, if it is ASCII.
pub(crate) fn text(value: &HeaderValue) -> Option<&str> {
    Some(value.to_str().ok()?.trim())
}

#[inline]
pub(crate) fn parse<T: FromStr>(value: &HeaderValue) -> Option<T> {
    value.to_str().ok()?.trim().parse().ok()
}

/// Reads digits with an optional fraction. `f64` alone would take `-1`, `1e3` and `inf` too.
pub(crate) fn number(text: &str) -> Option<f64> {
    let text = text.trim();
    let plain = text
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'.');
    text.parse().ok().filter(|_| plain)
}

/// Reads the number that starts a list such as `100, 100;w=60`.
pub(crate) fn first_number(text: &str) -> Option<f64> {
    number(text.split([',', ';']).next()?)
}

/// The server's clock when it answered.
pub(crate) fn date(headers: &HeaderMap) -> Option<Timestamp> {
    http_date(text(headers.get(DATE)?)?)
}

/// Reads an HTTP date in any letter case, ignoring its weekday, which adds nothing.
pub(crate) fn http_date(text: &str) -> Option<Timestamp> {
    let text = text.trim().to_ascii_uppercase();
    let (_weekday, rest) = text.split_once([',', ' '])?;
    let rest = ["GMT", "UTC", "+0000"]
        .iter()
        .find_map(|zone| rest.strip_suffix(zone))
        .unwrap_or(rest);
    let civil = DATE_FORMATS
        .iter()
        .find_map(|format| DateTime::strptime(format, rest.trim()).ok())?;
    Offset::UTC.to_timestamp(civil).ok()
}

#[inline]
pub(crate) fn has_content_type(headers: &HeaderMap, prefix: &str) -> bool {
    let start = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.as_bytes().trim_ascii_start().get(..prefix.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}
