//! The few pieces of gRPC's wire format that the layers read and write.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use tokio::time::Instant;

use crate::header::{self, has_content_type};

pub(crate) static STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub(crate) static TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
pub(crate) static PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
/// The name that [`rename_pushback`] gives to a pushback.
pub(crate) static UPSTREAM_PUSHBACK: HeaderName =
    HeaderName::from_static("upstream-retry-pushback-ms");
/// Carries the call's report into a `tonic::Status`. Servers do not send this reserved header, and
/// tonic strips it from what it sends, so a handler that returns the status does not pass the
/// report on to its own caller.
pub(crate) static REPORT: HeaderName = HeaderName::from_static("grpc-message-type");
pub(crate) static PREVIOUS_ATTEMPTS: HeaderName =
    HeaderName::from_static("grpc-previous-rpc-attempts");

pub(crate) const OK: u8 = 0;
pub(crate) const CANCELLED: u8 = 1;
pub(crate) const UNKNOWN: u8 = 2;
#[cfg(feature = "deduplication")]
pub(crate) const INVALID_ARGUMENT: u8 = 3;
pub(crate) const DEADLINE_EXCEEDED: u8 = 4;
pub(crate) const RESOURCE_EXHAUSTED: u8 = 8;
pub(crate) const ABORTED: u8 = 10;
pub(crate) const INTERNAL: u8 = 13;
pub(crate) const UNAVAILABLE: u8 = 14;
pub(crate) const DATA_LOSS: u8 = 15;
pub(crate) const UNAUTHENTICATED: u8 = 16;
pub(crate) const LAST_CODE: u8 = 16;

/// How much earlier than ours another timer for the same `grpc-timeout` can fire, as it is rounded.
const CLOCK_SLACK: Duration = Duration::from_millis(1);

/// The units of `grpc-timeout` in nanoseconds, finest first.
const UNITS: [(u8, u64); 6] = [
    (b'n', 1),
    (b'u', 1_000),
    (b'm', 1_000_000),
    (b'S', 1_000_000_000),
    (b'M', 60_000_000_000),
    (b'H', 3_600_000_000_000),
];
const MAX_TIMEOUT_VALUE: u32 = 99_999_999;

#[inline]
pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    has_content_type(headers, "application/grpc")
}

/// The status in headers or trailers. One that cannot be read is UNKNOWN.
pub(crate) fn status(headers: &HeaderMap) -> Option<u8> {
    let code = header::parse(headers.get(&STATUS)?);
    Some(code.filter(|code| *code <= LAST_CODE).unwrap_or(UNKNOWN))
}

/// What the server said about another try.
pub(crate) enum Pushback {
    Absent,
    After(Duration),
    /// It was negative, unreadable or repeated.
    Never,
}

pub(crate) fn pushback(headers: &HeaderMap) -> Pushback {
    // Trust the renamed header only if a layer below added a report. Without one, the server
    // forwarded it from a call of its own.
    let renamed = headers.contains_key(&REPORT) && !headers.contains_key(&PUSHBACK);
    let name = if renamed {
        &UPSTREAM_PUSHBACK
    } else {
        &PUSHBACK
    };
    let mut values = headers.get_all(name).iter();
    match (values.next().map(header::parse), values.next()) {
        (None, _) => Pushback::Absent,
        (Some(Some(millis)), None) => Pushback::After(Duration::from_millis(millis)),
        _ => Pushback::Never,
    }
}

/// Renames a pushback that invites another try. tonic puts it in the `Status`, and a handler that
/// returned that with `?` would invite its own caller to run it again.
pub(crate) fn rename_pushback(headers: &mut HeaderMap) {
    if let Pushback::After(_) = pushback(headers)
        && let Some(millis) = headers.remove(&PUSHBACK)
    {
        _ = headers.try_insert(&UPSTREAM_PUSHBACK, millis);
    }
}

/// Whether the response is unfinished until its trailers bring a status. gRPC-Web has no trailers.
#[inline]
pub(crate) fn awaits_status<B>(response: &Response<B>) -> bool {
    let headers = response.headers();
    response.status() == StatusCode::OK
        && is_grpc(headers)
        && !has_content_type(headers, "application/grpc-web")
        && !headers.contains_key(&STATUS)
}

/// Whether a server that enforces `deadline` could have ended the call by now.
pub(crate) fn is_due(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| deadline <= Instant::now() + CLOCK_SLACK)
}

/// Whether the status is the server enforcing our `grpc-timeout`, which can arrive just before our
/// own timer fires.
#[inline]
pub(crate) fn reports_our_deadline(headers: &HeaderMap, deadline: Option<Instant>) -> bool {
    deadline.is_some()
        && matches!(status(headers), Some(CANCELLED | DEADLINE_EXCEEDED))
        && is_due(deadline)
}

pub(crate) fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers
        .get(&TIMEOUT)?
        .as_bytes()
        .trim_ascii()
        .split_last()?;
    let (_, nanos) = UNITS.iter().find(|(name, _)| name == unit)?;
    let value: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
    Duration::from_nanos(*nanos).checked_mul(value)
}

/// Rounds down, so that the server never believes it has more time than the caller.
pub(crate) fn encode_timeout(left: Duration) -> HeaderValue {
    let fits = |&(unit, nanos): &(u8, u64)| {
        let value = u32::try_from(left.as_nanos() / u128::from(nanos)).ok()?;
        (value <= MAX_TIMEOUT_VALUE).then_some((value, unit))
    };
    let (value, unit) = UNITS
        .iter()
        .find_map(fits)
        .unwrap_or((MAX_TIMEOUT_VALUE, b'H'));
    HeaderValue::try_from(format!("{value}{}", char::from(unit))).expect("digits and a letter")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_timeout_fits_eight_digits_and_never_grows(seconds: u64, shift in 0..64u32, nanos in 0..1_000_000_000u32) {
            let left = Duration::new(seconds >> shift, nanos);
            let encoded = encode_timeout(left);
            prop_assert!(encoded.len() <= 9);
            let read = timeout(&HeaderMap::from_iter([(TIMEOUT.clone(), encoded)])).unwrap();
            prop_assert!(read <= left);
            prop_assert!(read.as_secs_f64() >= left.as_secs_f64().min(3e11) * 0.9999);
        }

        #[test]
        fn any_timeout_header_is_read_without_panic(text in "[0-9+ -]{0,24}[HMSmunx]?") {
            let headers = HeaderMap::from_iter([(TIMEOUT.clone(), text.parse().unwrap())]);
            if timeout(&headers).is_some() {
                prop_assert!(text.ends_with(['H', 'M', 'S', 'm', 'u', 'n']));
            }
        }
    }
}
