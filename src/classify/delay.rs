//! Reads the delay that a server asks for.

use std::time::Duration;

use http::HeaderMap;
use http::header::RETRY_AFTER;
use jiff::Timestamp;

use crate::clock;
use crate::header::{self, http_date, text};

/// More exact than `Retry-After`, which their senders round, so they come first.
const MILLISECOND_HEADERS: [&str; 3] =
    ["retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after"];

/// Of several values in one header the longest holds, so that we are never early.
pub(super) fn server_delay(headers: &HeaderMap) -> Option<Duration> {
    let in_millis = |name| {
        headers
            .get_all(name)
            .iter()
            .filter_map(|value| number(text(value)?, 1e-3))
            .max()
    };
    MILLISECOND_HEADERS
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
        for name in MILLISECOND_HEADERS {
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
