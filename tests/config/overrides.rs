use tower::{Layer, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{CircuitState, ErrorKind, Rate, RateLimitLayer};

use crate::behaviour::{sends_of_a_post, time_to_call};
use crate::load;
use crate::support::{get, secs};
use crate::trace::assert_same;

const A: &str = "https://a.test/";
const B: &str = "https://b.test/";

#[test]
fn an_override_inherits_each_field_that_it_leaves_out() {
    let layer = || {
        load(
            "deadline = '9s'
        idempotency_keys.header = 'key'
        retry = { max_retries = 7, backoff = { base = '1s', cap = '2s' } }
        [dependencies.shop]
        preset = 'llm'
        idempotency_keys = true
        retry.backoff.cap = '3s'",
        )
    };
    let spelt_out = || {
        load(
            "deadline = '9s'
        preset = 'llm'
        idempotency_keys.header = 'key'
        retry = { max_retries = 7, backoff = { base = '1s', cap = '3s' } }",
        )
    };
    assert_same(|| layer().override_for("Shop").unwrap().clone(), spelt_out);
    assert!(layer().override_for("other").is_none());
}

#[tokio::test(start_paused = true)]
async fn an_override_can_grant_or_withdraw_repeats_for_its_dependency_alone() {
    for (top, own, sends) in [
        ("", "idempotency_keys = true", (2, 1)),
        ("", "preset = 'llm'", (2, 1)),
        (
            "idempotency_keys = true",
            "idempotency_keys = false",
            (1, 2),
        ),
        ("repeatable = true", "repeatable = false", (1, 2)),
        ("preset = 'llm'", "preset = 'default'", (1, 2)),
    ] {
        let layer = load(&format!("{top}\n[dependencies.'a.test']\n{own}"));
        let sent = (
            sends_of_a_post(&layer, A).await,
            sends_of_a_post(&layer, B).await,
        );
        assert_eq!(sent, sends, "{own}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_top_level_rate_is_neither_lost_nor_multiplied() {
    for own in [
        "deadline = '1m'",
        "preset = 'llm'",
        "rate_limit.max_wait = '1m'",
    ] {
        let with = |top| {
            load(&format!(
                "rate_limit = {{ {top} }}\n[dependencies.'a.test']\n{own}"
            ))
        };
        let each = with("rate = '1/s'");
        assert_eq!(time_to_call(&each, &[A, B, A, B]).await, secs(1), "{own}");
        let all = with("rate = '1/s', unkeyed = true");
        assert_eq!(time_to_call(&all, &[A, B, A, B]).await, secs(3), "{own}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_overrides_own_rate_has_its_own_burst_and_keeps_the_further_rates() {
    let layer = load(
        "rate_limit = { rate = '100/s', burst = 100, also = [{ rate = '1/20s', burst = 2 }] }
        dependencies.'a.test'.rate_limit.rate = '1/5s'",
    );
    assert_eq!(time_to_call(&layer, &[B, B]).await, secs(0));
    assert_eq!(time_to_call(&layer, &[A, A]).await, secs(5));
    assert_eq!(time_to_call(&layer, &[A]).await, secs(15));
}

#[tokio::test(start_paused = true)]
async fn a_live_change_reaches_the_overrides_that_inherit_the_rate() {
    let layer = load(
        "rate_limit.rate = '1/s'
        dependencies.'a.test'.deadline = '1m'
        dependencies.'b.test'.rate_limit.rate = '1/2s'",
    );
    layer.rate_limiter().set_rates([Rate::new(1, secs(10))]);
    assert_eq!(time_to_call(&layer, &[A, A]).await, secs(10));
    assert_eq!(time_to_call(&layer, &[B, B]).await, secs(2));

    let own = layer.override_for("b.test").unwrap().rate_limiter();
    own.set_rates([]);
    assert_eq!(time_to_call(&layer, &[B, B]).await, secs(0));
}

#[tokio::test(start_paused = true)]
async fn one_dependency_has_one_set_of_slots_across_its_hosts() {
    let settings = "concurrency_limit = { limit = 1, max_wait = 0 }
        dependencies.'a.test'.deadline = '1m'";
    let layer = load(settings).dependency("shop");
    let client = layer.layer(Upstream::new([Reply::ok().body("a").then_stall()]));
    let _held = client.clone().oneshot(get(A)).await.unwrap();
    let refusal = client.oneshot(get(B)).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Overloaded);
}

#[tokio::test(start_paused = true)]
async fn the_presets_handle_sees_an_overrides_circuit() {
    let layer = load(
        "dependencies.'a.test'.circuit_breaker = { consecutive_failures = 4, open_for = '1h' }",
    );
    for url in [A, B] {
        layer
            .layer(Upstream::new([503]))
            .oneshot(get(url))
            .await
            .unwrap();
    }
    let states = layer
        .circuits()
        .circuits()
        .into_iter()
        .map(|circuit| circuit.state);
    assert_eq!(
        Vec::from_iter(states),
        [CircuitState::Open, CircuitState::Closed]
    );
}

#[tokio::test(start_paused = true)]
async fn the_narrowest_key_wins_in_any_order() {
    for narrow in ["https://a.test", "HTTPS://A.test:443/", "a.test:443"] {
        let wide = r#""a.test/": {"repeatable": true}"#;
        let narrow = format!(r#""{narrow}": {{"repeatable": false}}"#);
        for table in [format!("{wide}, {narrow}"), format!("{narrow}, {wide}")] {
            let layer =
                serde_json::from_str(&format!(r#"{{"dependencies": {{{table}}}}}"#)).unwrap();
            assert_eq!(sends_of_a_post(&layer, A).await, 1, "{table}");
            assert_eq!(
                sends_of_a_post(&layer, "http://a.test/").await,
                2,
                "{table}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_limiter_set_in_code_reaches_the_overrides_that_inherit_the_rate() {
    let layer = load(
        "dependencies.'a.test'.rate_limit.max_wait = '5s'
        dependencies.'b.test'.rate_limit.rate = '1/2s'",
    );
    let layer = layer.rate_limit(RateLimitLayer::new(1, secs(10)));
    assert_eq!(time_to_call(&layer, &[A, B, B]).await, secs(2));
    let too_soon = layer.layer(Upstream::new([200])).oneshot(get(A)).await;
    assert_eq!(too_soon.unwrap_err().kind(), ErrorKind::RateLimited);
}
