//! The files under `samples/` are never edited: a release that adds fields adds new ones.

use http::{Method, Response};
use tower_steady::{
    Backoff, Body, Budget, CircuitBreakerLayer, ConcurrencyLimitLayer, FallbackLayer, HedgeLayer,
    IdempotencyKeyLayer, Jitter, Rate, RateLimitLayer, ResilienceLayer, RetryLayer,
};

use crate::load;
use crate::support::{ms, secs};
use crate::trace::assert_same;

pub const JSON: &str = include_str!("samples/0.1.json");

pub fn fixed_response(
    status: u16,
    content_type: Option<&'static str>,
    body: &'static str,
) -> FallbackLayer {
    FallbackLayer::new().respond_with(move |failure| {
        let mut response = Response::builder().status(status);
        if let Some(content_type) = content_type {
            response = response.header("content-type", content_type);
        }
        (failure.method() == Method::GET).then(|| response.body(Body::from(body)).unwrap())
    })
}

fn what_the_samples_say() -> ResilienceLayer {
    let common = |layer: ResilienceLayer| {
        let layer = layer.deadline(secs(90)).attempt_timeout(secs(5));
        let layer = layer.idle_timeout(secs(45)).upload_stall_timeout(secs(20));
        layer
            .idempotent("/shop.Shop/GetItem")
            .idempotent("/v1/search")
            .grpc_codes([14, 10])
    };
    let keys = IdempotencyKeyLayer::new()
        .header("x-request-key")
        .methods([Method::POST, Method::PUT])
        .quoted();
    let backoff = Backoff::exponential(ms(250)).factor(1.5).cap(secs(4));
    let retry = RetryLayer::new()
        .max_retries(5)
        .max_throttled_retries(7)
        .max_server_delay(secs(40))
        .replay_cap(1 << 20)
        .buffer_responses(64 << 10)
        .backoff(backoff.clone().jitter(Jitter::Proportional(0.2)))
        .budget(Budget::new(0.25, 40).per_second(2.0));
    let breaker = CircuitBreakerLayer::new()
        .consecutive_failures(8)
        .failure_rate(0.5)
        .slow_calls(secs(2), 0.75)
        .window_calls(50)
        .minimum_calls(12)
        .open_for_growing(secs(1), secs(30))
        .probes(2)
        .probe_timeout(secs(3))
        .close_after(4);
    let limiter = || {
        RateLimitLayer::adaptive()
            .max_wait(secs(15))
            .max_queue(500)
            .follow_server(false)
    };
    let tokens = Rate::per_minute(40_000).burst(8000).of("tokens");
    let slots = ConcurrencyLimitLayer::adaptive_up_to(64).max_wait(ms(750));
    let hedges = Budget::new(0.125, 6);

    // The override inherits `repeatable = false`, and code has no setter that withdraws it.
    let models = common(load("preset = 'llm'\nrepeatable = false"))
        .retry(
            retry
                .clone()
                .budget(Budget::unlimited())
                .backoff(backoff.jitter(Jitter::Decorrelated)),
        )
        .circuit_breaker(breaker.clone().window_time(secs(10)).open_for(secs(5)))
        .rate_limit(limiter())
        .hedge(HedgeLayer::after(ms(50)).budget(hedges));
    common(ResilienceLayer::new())
        .idempotency_keys_with(keys)
        .retry(retry)
        .circuit_breaker(breaker)
        .rate_limit(limiter().and(Rate::per_second(50).burst(10)).and(tokens))
        .concurrency_limit(slots.max_queue(128))
        .hedge(HedgeLayer::at_percentile(0.99).budget(hedges))
        .fallback(fixed_response(
            200,
            Some("application/json"),
            r#"{"items": []}"#,
        ))
        .for_dependency("api.example.com", models)
}

#[test]
fn files_of_release_0_1_mean_what_the_builder_does() {
    let formats: [fn() -> ResilienceLayer; 3] = [
        || load(include_str!("samples/0.1.toml")),
        || serde_json::from_str(JSON).unwrap(),
        || serde_norway::from_str(include_str!("samples/0.1.yaml")).unwrap(),
    ];
    let models = |layer: ResilienceLayer| layer.override_for("api.example.com").unwrap().clone();
    for read in formats {
        assert_same(read, what_the_samples_say);
        assert_same(|| models(read()), || models(what_the_samples_say()));
    }
}

#[test]
fn what_a_file_leaves_out_is_the_builders_default() {
    for toml in ["", "[retry.backoff]\n[circuit_breaker]\n[rate_limit]"] {
        assert_same(|| load(toml), ResilienceLayer::new);
    }
    let json = r#"{"deadline": null}"#;
    assert_same(|| serde_json::from_str(json).unwrap(), ResilienceLayer::new);
    for yaml in ["", "# nothing yet\n", "retry:\nhedge:\n"] {
        assert_same(
            || serde_norway::from_str(yaml).unwrap(),
            ResilienceLayer::new,
        );
    }
}

#[test]
fn case_spaces_and_quoted_numbers_change_nothing() {
    let clean = "preset = 'llm'
        idempotency_keys.methods = ['POST']
        retry = { max_retries = 2, replay_cap = 2048, backoff.jitter = 'none' }
        circuit_breaker = { failure_rate = 0.5, window = '9 calls' }
        hedge = true";
    let untidy = "preset = ' LLM '
        idempotency_keys.methods = 'post'
        retry = { max_retries = ' 2', replay_cap = '2\u{a0}kib', backoff.jitter = 'None' }
        circuit_breaker = { failure_rate = '50 %', window = '9Calls' }
        hedge = 'Yes'";
    assert_same(|| load(untidy), || load(clean));
}

#[test]
fn the_preset_can_be_one_table_of_a_programs_own_file() {
    #[derive(serde::Deserialize)]
    struct Program {
        http: ResilienceLayer,
    }
    let program = || toml::from_str::<Program>("http.deadline = '2s'").unwrap();
    assert_same(
        || program().http,
        || ResilienceLayer::new().deadline(secs(2)),
    );
}

#[test]
fn the_files_in_the_examples_and_the_manual_load() {
    let example = load(include_str!("../../examples/resilience.toml"));
    assert!(example.override_for("api.stripe.com").is_some());
    let page = include_str!("../../docs/configuration.md");
    let blocks = page.split("```toml").skip(1);
    let loaded = blocks.map(|rest| load(rest.split("```").next().unwrap()));
    assert!(loaded.fold(false, |_, _| true), "the page has no TOML");
}
