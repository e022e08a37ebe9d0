use serde_json::{Value, json};
use tower_steady::ResilienceLayer;

use crate::samples::JSON;

/// The error that each format gives for these settings. TOML's quotation of the file is left out,
/// so that it is our message that must name the field.
fn errors(settings: &str) -> [String; 3] {
    let tree: toml::Table = settings.parse().unwrap();
    let json = serde_json::to_string(&tree).unwrap();
    let yaml = serde_norway::to_string(&tree).unwrap();
    [
        toml::from_str::<ResilienceLayer>(settings)
            .unwrap_err()
            .message()
            .to_owned(),
        serde_json::from_str::<ResilienceLayer>(&json)
            .unwrap_err()
            .to_string(),
        serde_norway::from_str::<ResilienceLayer>(&yaml)
            .unwrap_err()
            .to_string(),
    ]
}

#[test]
fn an_error_names_the_field_and_the_cause() {
    for (settings, field, cause) in [
        ("dedline = '1s'", "dedline", "unknown field"),
        ("retry.max_retrys = 1", "max_retrys", "`max_retries`"),
        ("deadline = 30", "deadline", "with a unit"),
        ("deadline = '0s'", "deadline", "more than zero"),
        ("deadline = '-1s'", "deadline", "negative"),
        ("deadline = '1,500ms'", "deadline", "ambiguous"),
        ("preset = 'gpt'", "preset", "\"llm\""),
        ("retry = 3", "retry", "a table"),
        ("retry.max_retries = -1", "retry.max_retries", "0 or more"),
        (
            "retry.max_retries = 1.5",
            "retry.max_retries",
            "whole number",
        ),
        (
            "retry.backoff.factor = 0.5",
            "retry.backoff.factor",
            "1 or more",
        ),
        ("retry.budget.reserve = 5", "retry.budget", "per_success"),
        ("grpc_codes = [14, 0]", "grpc_codes[1]", "1 to 16"),
        ("idempotent = ['/a/*/b']", "idempotent[0]", "exact path"),
        (
            "idempotency_keys.header = 'a b'",
            "idempotency_keys.header",
            "header name",
        ),
        (
            "idempotency_keys.methods = ['PSOT']",
            "idempotency_keys.methods[0]",
            "POST",
        ),
        (
            "circuit_breaker.failure_rate = 80",
            "circuit_breaker.failure_rate",
            "at most 1",
        ),
        (
            "circuit_breaker.window = 30",
            "circuit_breaker.window",
            "30 calls",
        ),
        (
            "circuit_breaker.slow_calls.rate = 1",
            "circuit_breaker.slow_calls",
            "threshold",
        ),
        (
            "circuit_breaker.open_for = { first = '2s', longest = '1s' }",
            "open_for",
            "shorter",
        ),
        ("rate_limit.rate = 50", "rate_limit.rate", "50/s"),
        ("rate_limit.rate = '0/s'", "rate_limit.rate", "at least 1"),
        (
            "rate_limit.rate = '9 tokens/s'",
            "rate_limit.rate",
            "`unit`",
        ),
        ("rate_limit.burst = 5", "rate_limit.burst", "needs a `rate`"),
        ("concurrency_limit = true", "concurrency_limit", "`limit`"),
        ("hedge.after = 'p999'", "hedge.after", "p100"),
        ("fallback.body = 'x'", "fallback", "`status`"),
        (
            "dependencies.shop.retry.tries = 1",
            "dependencies.shop.retry",
            "`tries`",
        ),
        (
            "dependencies.shop.rate_limit.burst = 2",
            "dependencies.shop.rate_limit.burst",
            "`rate`",
        ),
        ("dependencies.shop.dependencies = {}", "shop", "of its own"),
        ("dependencies = { shop = {}, Shop = {} }", "hop", "twice"),
        ("dependencies.' ' = {}", "dependencies", "empty"),
        ("dependencies.'*.shop.test' = {}", "*.shop.test", "wildcard"),
        (
            "dependencies.'https://shop.test/v1' = {}",
            "shop.test/v1",
            "no path",
        ),
        (
            "rate_limit = { rate = '9/s', unkeyed = true }\ndependencies.shop.rate_limit.rate = '5/s'",
            "dependencies.shop.rate_limit",
            "`unkeyed`",
        ),
    ] {
        for error in errors(settings) {
            assert!(
                error.contains(field) && error.contains(cause),
                "{settings}: {error}"
            );
        }
    }
}

#[test]
fn an_error_in_a_value_gives_its_line() {
    let toml = toml::from_str::<ResilienceLayer>("[retry]\nmax_retries = 'x'");
    let json = serde_json::from_str::<ResilienceLayer>("{\"retry\":\n{\"max_retries\": \"x\"}}");
    let yaml = serde_norway::from_str::<ResilienceLayer>("retry:\n  max_retries: x");
    for error in [
        toml.unwrap_err().to_string(),
        json.unwrap_err().to_string(),
        yaml.unwrap_err().to_string(),
    ] {
        assert!(error.contains("line 2"), "{error}");
    }
}

/// The JSON pointer of every field under `value`.
fn pointers(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(table) => table
            .iter()
            .map(|(key, value)| (key.clone(), value))
            .collect(),
        Value::Array(list) => (0..)
            .map(|index: u32| index.to_string())
            .zip(list)
            .collect(),
        _ => Vec::new(),
    };
    let below = |(key, value)| {
        let at = format!("{at}/{key}");
        pointers(value, &at).into_iter().chain([at])
    };
    children.into_iter().flat_map(below).collect()
}

#[test]
fn any_value_in_any_field_loads_or_is_refused_by_name() {
    let sample: Value = serde_json::from_str(JSON).unwrap();
    let values = json!([
        0, -1, 0.5, 1e308, u32::MAX, u64::MAX, true, null, [], [[]], {}, { "x": 1 }, "", " ", "NaN",
        "inf", "0s", "0%", "0 calls", "p0", "pNaN", "0/s", "1/0", "999999999999999999999s",
        "7000000d", "18446744073709551615/ns", "99999 EiB", "\n\u{0}é"
    ]);
    for pointer in pointers(&sample, "") {
        let table = pointer.split('/').nth(1).unwrap();
        for value in values.as_array().unwrap() {
            let mut settings = sample.clone();
            *settings.pointer_mut(&pointer).unwrap() = value.clone();
            if let Err(error) = serde_json::from_value::<ResilienceLayer>(settings) {
                assert!(
                    error.to_string().contains(table),
                    "{pointer} = {value}: {error}"
                );
            }
        }
    }
}
