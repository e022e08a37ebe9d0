//! Reads the delay that a server asks for.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName};
use jiff::Timestamp;

use super::reset::Reset;
use crate::clock;
use crate::header::{self, http_date, text};
use crate::provider::headers::{Convention, DELAYS_IN_MILLISECONDS, convention, is_about_quota};

/// Outlasts a per-minute window, which is the limit that a client most often meets.
const SHORT_WINDOW: Duration = Duration::from_secs(120);

/// Reads `retry-after-ms` and its like, or else `Retry-After`, which the same servers round to
/// seconds. Of several values in one header, the longest is used.
pub(super) fn server_delay(headers: &HeaderMap) -> Option<Duration> {
    let in_millis = |name| {
        headers
            .get_all(name)
            .iter()
            .filter_map(|value| number(text(value)?, 1e-3))
            .max()
    };
    DELAYS_IN_MILLISECONDS
        .into_iter()
        .find_map(in_millis)
        .or_else(|| {
            let values = headers.get_all(RETRY_AFTER).iter().filter_map(text);
            values
                .filter_map(|value| {
                    number(value, 1.0).or_else(|| until(http_date(value)?, headers))
                })
                .max()
        })
}

/// The wait in a reset header, such as `x-ratelimit-reset`, that has no matching `remaining`
/// header. A pair of them is a quota, which `quota/` follows.
pub(super) fn lone_reset(headers: &HeaderMap) -> Option<Duration> {
    let wait = |(name, value): (&HeaderName, _)| {
        let name = Some(name.as_str()).filter(|name| is_about_quota(name))?;
        let (before, after) = name.split_once("reset")?;
        let after = after.strip_prefix("-after").unwrap_or(after);
        let remaining = headers.get(format!("{before}remaining{after}"));
        // Some servers write -1 for a count that they do not know.
        if remaining
            .and_then(text)
            .is_some_and(|count| !count.starts_with('-'))
        {
            return None;
        }
        match Reset::parse(text(value)?)? {
            // A large bare number is read as milliseconds. Wrongly read as seconds, it would end
            // this call and pause the others for hours.
            Reset::Number(wait)
                if wait > SHORT_WINDOW
                    && convention(before, after) != Some(Convention::Seconds) =>
            {
                Some(wait / 1000)
            }
            reset => Some(reset.time_left(headers, Timestamp::now())),
        }
    };
    let is_plausible = |wait: &Duration| !wait.is_zero() && *wait <= Reset::LONGEST;
    let waits = || headers.iter().filter_map(wait).filter(is_plausible);
    // The response does not say which limit was hit, so wait for the longest of the short ones.
    let short = waits().filter(|wait| *wait <= SHORT_WINDOW).max();
    short.or_else(|| waits().min())
}

/// Reads a count of `unit` seconds, or a list of them as a proxy makes of repeated lines.
fn number(text: &str, unit: f64) -> Option<Duration> {
    text.split(',').try_fold(Duration::ZERO, |longest, item| {
        Some(longest.max(clock::seconds(header::number(item)? * unit)))
    })
}

/// Measures from the server's own `Date`, since our clock may differ from its.
pub(crate) fn until(date: Timestamp, headers: &HeaderMap) -> Option<Duration> {
    let now = header::date(headers).unwrap_or_else(Timestamp::now);
    date.duration_since(now).try_into().ok()
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;
    use proptest::prelude::*;

    use super::*;

    fn delay(lines: &[(&'static str, &str)]) -> Option<Duration> {
        let mut headers = HeaderMap::new();
        for (name, value) in lines {
            headers.append(*name, HeaderValue::from_bytes(value.as_bytes()).unwrap());
        }
        server_delay(&headers)
    }

    #[test]
    fn every_real_form_is_read() {
        let sent = ("date", "Sun, 06 Nov 1994 08:49:30 GMT");
        for value in [
            "7",
            " 7.0 ",
            "3, 7",
            "Sun, 06 Nov 1994 08:49:37 GMT",
            "mon, 6 NOV 1994 08:49:37 utc",
            "Sunday, 06-Nov-94 08:49:37 GMT",
            "Sun Nov  6 08:49:37 1994",
        ] {
            assert_eq!(
                delay(&[sent, ("retry-after", value)]),
                Some(Duration::from_secs(7)),
                "{value}"
            );
        }
        for name in DELAYS_IN_MILLISECONDS {
            assert_eq!(
                delay(&[("retry-after", "2"), (name, "1500")]),
                Some(Duration::from_millis(1500))
            );
        }
        assert_eq!(
            delay(&[("retry-after", "9"), ("retry-after", "2")]),
            Some(Duration::from_secs(9))
        );
        assert_eq!(
            delay(&[("retry-after", &"9".repeat(400))]),
            Some(Duration::MAX)
        );
    }

    #[test]
    fn nonsense_and_past_dates_name_no_delay() {
        for value in [
            "",
            "-1",
            "NaN",
            "inf",
            "1e3",
            ".",
            "soon",
            "７",
            "Sun, 06 Nov 1994 08:49:37 GMT",
        ] {
            assert_eq!(delay(&[("retry-after", value)]), None, "{value}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_three_date_forms_agree(second in 0..3_000_000_000i64) {
            let time = Timestamp::from_second(second).unwrap();
            for format in ["%a, %d %b %Y %T GMT", "%A, %d-%b-%y %T GMT", "%a %b %e %T %Y"] {
                prop_assert_eq!(http_date(&time.strftime(format).to_string()), Some(time));
            }
        }

        #[test]
        fn fractional_seconds_are_exact(millis in 0..100_000_000u64) {
            let text = format!("{}.{:03}", millis / 1000, millis % 1000);
            prop_assert_eq!(delay(&[("retry-after", &text)]), Some(Duration::from_millis(millis)));
        }

        #[test]
        fn only_text_with_a_digit_names_a_delay(text in "[ -~é]{0,40}") {
            prop_assert!(delay(&[("retry-after", &text)]).is_none() || text.contains(|c: char| c.is_ascii_digit()));
        }
    }
}
