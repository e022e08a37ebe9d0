use proptest::prelude::*;

use super::*;

/// 2026-02-25T20:00:00Z.
const NOW: i64 = 1_772_049_600;

/// Reads header lines, and leaves out the ids, which only have to differ.
fn read(lines: &str) -> Vec<Quota> {
    let mut headers = HeaderMap::new();
    for (name, value) in lines
        .lines()
        .filter_map(|line| line.trim_start().split_once(':'))
    {
        headers.append(
            name.parse::<http::HeaderName>().unwrap(),
            HeaderValue::from_bytes(value.as_bytes()).unwrap(),
        );
    }
    let formats = Formats::default();
    let quotas = formats.read(&headers, Timestamp::from_second(NOW).unwrap());
    assert!(quotas.is_empty() || formats.may_apply(&headers));
    quotas
        .into_iter()
        .map(|quota| Quota { id: 0, ..quota })
        .collect()
}

fn quota(remaining: u64, reset_ms: u64) -> Quota {
    Quota::new(remaining, Duration::from_millis(reset_ms))
}

fn unsure(quota: Quota) -> Quota {
    Quota {
        unit_unsure: true,
        ..quota
    }
}

#[test]
fn the_four_ietf_shapes_agree() {
    for lines in [
        "RateLimit-Limit: 100, 100;w=60\nRateLimit-Remaining: 50\nRateLimit-Reset: 7",
        "RateLimit-Limit: 100\nRateLimit-Remaining: 50\nRateLimit-Reset: 7\nRateLimit-Policy: 100;w=60",
        "RateLimit: limit=100, remaining=50, reset=7\nRateLimit-Policy: 100;w=60",
        "RateLimit: Limit=100,Remaining=50,Reset=7",
        "RateLimit: \"default\";r=50;t=7\nRateLimit-Policy: \"default\";q=100;w=60",
        "RateLimit: default; r=50; t=7; pk=:cHJvamVjdA==:; extra\nRateLimit-Policy: default; q=100",
    ] {
        assert_eq!(read(lines), [quota(50, 7000).limit(100)], "{lines}");
    }
}

#[test]
fn ietf_policies_are_joined_by_name_across_lines() {
    let quotas = read(
        r#"RateLimit: "daily";r=900, "burst";r=5;t=2
        RateLimit: "upload";r=4096;t=9, "sessions";r=0, "unlisted";r=1
        RateLimit-Policy: "burst";q=100;w=60, "daily";q=1000;w=86400
        RateLimit-Policy: "upload";q=65536;qu="content-bytes", "sessions";q=4;qu="concurrent-requests""#,
    );
    let upload = quota(4096, 9000).limit(65536).weighted();
    assert_eq!(
        quotas,
        [
            quota(900, 86_400_000).limit(1000),
            quota(5, 2000).limit(100),
            upload,
            quota(1, 1000)
        ]
    );
}

#[test]
fn legacy_resets_are_read_in_every_unit() {
    for (reset, expected) in [
        ("30", unsure(quota(5, 30_000))),
        (" 1.5 ", unsure(quota(5, 1500))),
        ("1772049630", quota(5, 30_000)),
        ("1772049630.123", quota(5, 30_123)),
        ("1772049630123", quota(5, 30_123)),
        ("1772049000", quota(5, 0)),
        ("Wed, 25 Feb 2026 20:00:30 GMT", quota(5, 30_000)),
        ("2026-02-25T21:00:30+01:00", quota(5, 30_000)),
    ] {
        for prefix in ["X-RateLimit", "X-Rate-Limit"] {
            assert_eq!(
                read(&format!("{prefix}-Remaining: 5\n{prefix}-Reset:{reset}")),
                [expected],
                "{reset}"
            );
        }
    }
}

#[test]
fn absolute_resets_are_measured_on_the_servers_clock() {
    let lines = "Date: Wed, 25 Feb 2026 19:00:00 GMT\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1772046010";
    assert_eq!(read(lines), [quota(0, 10_000)]);
}

#[test]
fn github() {
    let lines = "x-ratelimit-limit: 5000\nx-ratelimit-remaining: 4987\nx-ratelimit-used: 13
        x-ratelimit-resource: core\nx-ratelimit-reset: 1772053200";
    assert_eq!(read(lines), [quota(4987, 3_600_000).limit(5000)]);
}

#[test]
fn openai() {
    let quotas = read(
        "x-ratelimit-limit-requests: 60\nx-ratelimit-remaining-requests: 59\nx-ratelimit-reset-requests: 1s
        x-ratelimit-limit-tokens: 150000\nx-ratelimit-remaining-tokens: 149984\nx-ratelimit-reset-tokens: 6m0s",
    );
    let tokens = quota(149_984, 360_000).limit(150_000).weighted();
    assert_eq!(
        quotas,
        [quota(59, 1000).limit(60), tokens].map(Quota::refills_steadily)
    );

    for (reset, micros) in [
        ("12ms", 12_000),
        ("1h2m3.5s", 3_723_500_000),
        ("250µs", 250),
        ("0s", 0),
    ] {
        let name = "tokens_usage_based";
        let quotas = read(&format!(
            "x-ratelimit-remaining-{name}: 1\nx-ratelimit-reset-{name}: {reset}"
        ));
        assert_eq!(
            quotas,
            [Quota::new(1, Duration::from_micros(micros))
                .weighted()
                .refills_steadily()]
        );
    }
}

#[test]
fn azure_openai() {
    let lines = "x-ratelimit-remaining-requests: 9
        x-ratelimit-limit-tokens: -1\nx-ratelimit-remaining-tokens: -1\nx-ratelimit-reset-tokens: 0";
    assert_eq!(read(lines), [quota(9, 1000)]);
}

#[test]
fn anthropic() {
    for kind in ["requests", "tokens", "input-tokens", "output-tokens"] {
        let name = format!("anthropic-ratelimit-{kind}");
        let quotas = read(&format!(
            "{name}-limit: 50\n{name}-remaining: 49\n{name}-reset: 2026-02-25T20:02:37Z"
        ));
        let expected = quota(49, 157_000).limit(50).refills_steadily();
        assert_eq!(
            quotas,
            [Quota {
                weighted: kind != "requests",
                ..expected
            }]
        );
    }
}

#[test]
fn discord_kong_and_reddit() {
    let discord = "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1470173023.123\nX-RateLimit-Reset-After: 64.57";
    assert_eq!(read(discord), [unsure(quota(0, 64_570))]);
    assert_eq!(
        read("X-RateLimit-Limit-Minute: 10\nX-RateLimit-Remaining-Minute: 9"),
        [quota(9, 60_000).limit(10)]
    );
    assert_eq!(
        read("x-ratelimit-remaining: 598.0\nx-ratelimit-reset: 42"),
        [unsure(quota(598, 42_000))]
    );
}

#[test]
fn malformed_absurd_and_cached_values_are_ignored() {
    for lines in [
        "content-type: text/plain",
        "RateLimit: limit=100, reset=5",
        "RateLimit: \"a\";r=-1;t=5",
        "RateLimit: \"a\";r=0;t=soon",
        "RateLimit: \"a\";r=0;t=999999999999999",
        "RateLimit: \"unclosed;r=0",
        "RateLimit: \"a\";r=0;t=5\nAge: 3",
        "X-RateLimit-Remaining: NaN\nX-RateLimit-Reset: 5",
        "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: -5",
        "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: -5s",
        "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: inf",
        "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 99999999999",
        "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 999999999999999999999999999999",
        "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 5\nX-RateLimit-Limit: 0",
    ] {
        assert_eq!(read(lines), [], "{lines}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_format_gives_back_what_was_written(remaining in 0..1u64 << 40, reset in 0..2_000_000i64) {
        let at = Timestamp::from_second(NOW + reset).unwrap();
        for lines in [
            format!("ratelimit: \"a\";r={remaining};t={reset}"),
            format!("ratelimit: remaining={remaining}, reset={reset}"),
            format!("ratelimit-remaining: {remaining}\nratelimit-reset: {reset}"),
            format!("x-ratelimit-remaining: {remaining}\nx-ratelimit-reset: {}", at.as_millisecond()),
            format!("x-ratelimit-remaining-requests: {remaining}\nx-ratelimit-reset-requests: {}m{}s", reset / 60, reset % 60),
            format!("anthropic-ratelimit-requests-remaining: {remaining}\nanthropic-ratelimit-requests-reset: {at}"),
        ] {
            let read: Vec<_> = read(&lines).iter().map(|quota| (quota.remaining, quota.reset.as_secs() as i64)).collect();
            prop_assert_eq!(read, [(remaining, reset)], "{}", lines);
        }
    }

    #[test]
    fn only_text_with_a_digit_advertises_a_quota(text in "[ -~é]{0,30}|[0-9hmsTZ:.,;=rt\"-]{0,30}") {
        let lines = format!("ratelimit:{text}\nratelimit-policy:{text}\nx-ratelimit-remaining:1\nx-ratelimit-reset:{text}");
        prop_assert!(read(&lines).is_empty() || text.contains(|c: char| c.is_ascii_digit()));
    }
}
