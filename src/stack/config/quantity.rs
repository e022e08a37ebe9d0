//! Numbers, durations, sizes and rates, as people write them.

use std::time::Duration;

use bytesize::ByteSize;
use jiff::{Span, SpanRelativeTo};

use crate::check::{self, Checked};
use crate::rate_limit::Rate;

/// The error for text that is not of the expected kind at all. The message then gives an example.
pub(super) const UNREADABLE: &str = "";

pub(super) fn count(text: &str) -> Checked<u32> {
    let (digits, scale) = decimal(text)?;
    check::require(digits % scale == 0, (), UNREADABLE)?;
    (digits / scale).try_into().map_err(|_| "is too large")
}

pub(super) fn size(text: &str) -> Checked<usize> {
    let size: ByteSize = text.parse().map_err(|_| UNREADABLE)?;
    size.as_u64().try_into().map_err(|_| "is too large")
}

pub(super) fn real(text: &str) -> Checked<f64> {
    let (number, whole) = text
        .strip_suffix('%')
        .map_or((text, 1.0), |percent| (percent.trim_end(), 100.0));
    Ok(number.parse::<f64>().map_err(|_| UNREADABLE)? / whole)
}

/// An exact number that may have thousands separators, as its digits and their divisor.
fn decimal(text: &str) -> Checked<(u64, u64)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let groups: Vec<_> = whole.split(is_separator).collect();
    let can_lead = |group: &str| (1..=3).contains(&group.len()) && !group.starts_with('0');
    if let [first, rest @ ..] = &groups[..]
        && !rest.is_empty()
    {
        let grouped = can_lead(first) && rest.iter().all(|group| group.len() == 3);
        check::require(grouped, (), UNREADABLE)?;
    }
    check::require(
        !(can_lead(whole) && fraction.len() == 3),
        (),
        "is ambiguous: write thousands without a point, or use fewer decimals",
    )?;
    let digits = (groups.concat() + fraction).parse().ok();
    let scale = fraction
        .bytes()
        .try_fold(1u64, |scale, _| scale.checked_mul(10));
    digits.zip(scale).ok_or(UNREADABLE)
}

fn is_separator(c: char) -> bool {
    matches!(c, ',' | '_' | ' ')
}

pub(super) fn duration(text: &str) -> Checked<Duration> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    // jiff reads a comma as the decimal point, which would turn "1,500ms" into 1.5 ms.
    let mut after_commas = text.split(',').skip(1);
    check::require(
        !after_commas.any(|rest| rest.starts_with(|c: char| c.is_ascii_digit())),
        (),
        "is ambiguous: write it without the comma, and with a point for decimals",
    )?;
    let span: Span = text.to_lowercase().parse().map_err(|_| UNREADABLE)?;
    let length = span.to_duration(SpanRelativeTo::days_are_24_hours());
    let length = length.map_err(|_| "must be in weeks or a smaller unit")?;
    length.try_into().map_err(|_| "must not be negative")
}

/// Reads lower-case text such as `50/s`, `0.5 rps` or `10k requests per 15 minutes`.
pub(super) fn rate(text: &str) -> Checked<Rate> {
    const REQUESTS: [&str; 9] = [
        "", "r", "q", "req", "reqs", "request", "requests", "call", "calls",
    ];

    let number_ends = text.find(|c: char| !(c.is_ascii_digit() || c == '.' || is_separator(c)));
    let (number, rest) = text.split_at(number_ends.ok_or(UNREADABLE)?);
    let (digits, scale) = decimal(number.trim_end())?;
    let (times, rest) = rest
        .strip_prefix('k')
        .map_or((1, rest), |rest| (1000, rest));
    // The final "p" is that of "rps" and "qpm".
    let mut dividers = ["/", "per", "every", "p"].into_iter();
    let (counted, period) = dividers
        .find_map(|divider| rest.split_once(divider))
        .ok_or(UNREADABLE)?;
    check::require(
        REQUESTS.contains(&counted.trim()),
        (),
        "must count requests; name anything else in the `unit` of an entry in `also`",
    )?;
    let period = duration(period.trim()).or_else(|rule| match period.trim() {
        unit if unit.starts_with(char::is_alphabetic) => duration(&format!("1 {unit}")),
        _ => Err(rule),
    })?;
    // Calls are evenly spaced, so half a call a second is five calls in ten.
    let amount = digits.checked_mul(times).ok_or("is too large")?;
    let (amount, period) = if amount % scale == 0 {
        (amount / scale, Some(period))
    } else {
        let scale = u32::try_from(scale).ok();
        (amount, scale.and_then(|scale| period.checked_mul(scale)))
    };
    let period = period.ok_or("has too many decimals")?;
    check::time_limit(period).map_err(|_| "must have a period longer than zero")?;
    Ok(Rate::new(check::positive(amount)?, period))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        for text in [
            "90s",
            "1m 30s",
            "1m30s",
            "1.5 min",
            "90 Seconds",
            "90000MS",
            "1 minute, 30 seconds",
            "PT1M30S",
            "00:01:30",
        ] {
            assert_eq!(duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        assert_eq!(duration("1 day"), Ok(Duration::from_secs(86_400)));
        for text in [
            "", "90", "1:30", "-1s", "1s ago", "1,500ms", "1 month", "soon",
        ] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn rates_are_read_as_people_write_them() {
        let per = |amount, seconds| Rate::new(amount, Duration::from_secs(seconds));
        for (expected, texts) in [
            (
                per(50, 1),
                &[
                    "50/s",
                    "50 / sec",
                    "50 Per Second",
                    "50 req/s",
                    "50r/s",
                    "50rps",
                    "50 QPS",
                    "50.0/1s",
                ][..],
            ),
            (
                per(1500, 60),
                &[
                    "1500/m",
                    "1,500/min",
                    "1 500 RPM",
                    "1_500 calls per minute",
                    "1.5k/min",
                ],
            ),
            (per(100, 900), &["100/15m", "100 requests every 15 minutes"]),
            (per(5, 10), &["0.5/s", ".5 rps"]),
            (per(9, 86_400), &["9/day", "9 per 24h", "9 rpd"]),
        ] {
            for text in texts {
                assert_eq!(rate(&text.to_lowercase()).as_ref(), Ok(&expected), "{text}");
            }
        }
        for text in [
            "50",
            "/s",
            "0/s",
            "-1/s",
            "5/0s",
            "5/",
            "5/10",
            "1.500/s",
            "1,5/s",
            "0,500/s",
            "5 tokens/s",
            "5 tpm",
            "5/month",
        ] {
            assert!(rate(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_text_makes_a_reader_panic(
            text in "[0-9]{0,21}[., ]?[0-9]{0,21}k?( ?per ?|/|rp|é)?[0-9.]{0,12} ?(ns|s|h|w|y|%|eib)?",
        ) {
            let _ = (rate(&text), duration(&text), count(&text), size(&text));
        }

        #[test]
        fn a_rate_keeps_its_numbers(amount in 1..u64::MAX, millis in 1..1_000_000_000u64) {
            let expected = Rate::new(amount, Duration::from_millis(millis));
            prop_assert_eq!(rate(&format!("{amount} per {millis}ms")), Ok(expected));
        }
    }
}
