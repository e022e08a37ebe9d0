//! Which requests count as repeats, and what they are told.

use std::time::Duration;

use axum::{
    Extension,
    http::StatusCode,
    response::{AppendHeaders, IntoResponse},
};
use proptest::{prelude::*, test_runner::RngSeed};
use tokio::time::sleep;
use tower_steady::{
    DidNotAct,
    deduplication::{Answer, Key},
};

use crate::{
    shop::*,
    support::{secs, text},
};

#[tokio::test]
async fn a_repeat_gets_the_first_status_headers_and_body() {
    let shop = Shop::new(layer(), async |run, _| {
        let headers = [("link", "</a>"), ("link", "</b>"), ("x-note", "café")];
        let headers = headers.map(|(name, value)| (name, value.as_bytes()));
        (
            StatusCode::CREATED,
            AppendHeaders(headers),
            format!("charge {run}"),
        )
    });
    let first = shop.charge("k").await;
    let mut repeat = shop.charge("k").await;

    assert!(!is_replay(&first) && is_replay(&repeat));
    repeat.headers_mut().remove("idempotent-replayed");
    assert_eq!(
        (repeat.status(), repeat.headers()),
        (StatusCode::CREATED, first.headers())
    );
    assert_eq!([text(first).await, text(repeat).await], ["charge 1"; 2]);
    assert_eq!(text(shop.charge("other").await).await, "charge 2");
}

#[tokio::test]
async fn no_status_releases_a_key_and_replayed_errors_are_not_worth_retrying() {
    for status in [400, 401, 408, 409, 429, 500, 503] {
        let shop = Shop::new(layer(), move |_, _| async move {
            let invitations = [("x-should-retry", "true"), ("stripe-should-retry", "true")];
            (StatusCode::from_u16(status).unwrap(), invitations)
        });
        shop.charge("k").await;
        let repeat = shop.charge("k").await;

        assert_eq!((repeat.status().as_u16(), shop.runs()), (status, 1));
        assert!(is_replay(&repeat));
        assert_eq!(repeat.headers()["x-should-retry"], "false");
        assert!(!repeat.headers().contains_key("stripe-should-retry"));
    }
}

#[tokio::test]
async fn an_answer_marked_did_not_act_releases_the_key() {
    let shop = Shop::new(layer(), async |run, _| match run {
        1 => (
            StatusCode::BAD_REQUEST,
            Extension(DidNotAct),
            "no such card",
        )
            .into_response(),
        _ => "charged".into_response(),
    });
    assert_eq!(text(shop.charge("k").await).await, "no such card");
    assert_eq!(
        text(shop.send(keyed("k"), "corrected").await).await,
        "charged"
    );
}

#[tokio::test]
async fn headers_about_the_first_connection_are_not_replayed() {
    let headers = [
        ("connection", "Close , X-Hop"),
        ("x-hop", "1"),
        ("keep-alive", "timeout=5"),
        ("x-end", "1"),
    ];
    let shop = Shop::new(layer(), move |_, _| async move { headers });
    let first = shop.charge("k").await;
    let repeat = shop.charge("k").await;
    for (name, _) in headers {
        assert!(first.headers().contains_key(name));
        assert_eq!(
            repeat.headers().contains_key(name),
            name == "x-end",
            "{name}"
        );
    }
}

#[tokio::test]
async fn headers_about_the_first_exchange_are_neither_stored_nor_replayed() {
    let passing = [
        "Set-Cookie",
        "Date",
        "Retry-After",
        "retry-after-ms",
        "RateLimit",
        "RateLimit-Policy",
        "X-RateLimit-Remaining",
        "X-Rate-Limit-Reset",
        "anthropic-ratelimit-tokens-remaining",
        "X-Request-Id",
    ];
    let lasting = ["Location", "ETag", "Content-Language", "X-Charge-Id"];
    let shop = Shop::new(layer(), move |_, _| async move {
        let passing = passing.map(|name| (name, "passing"));
        (passing, lasting.map(|name| (name, "lasting")))
    });
    let (first, repeat) = (shop.charge("k").await, shop.charge("k").await);
    for name in passing.into_iter().chain(lasting) {
        assert!(first.headers().contains_key(name));
        let replayed = repeat.headers().contains_key(name);
        assert_eq!(replayed, lasting.contains(&name), "{name}");
    }
    let with_cookie = http::Response::builder().header("set-cookie", "a=1");
    assert_eq!(
        Answer::new(with_cookie.body("").unwrap()),
        Answer::new(http::Response::new(""))
    );
}

#[tokio::test]
async fn a_key_cannot_be_reused_for_another_request() {
    let shop = Shop::counting(layer());
    shop.send(keyed("k").uri("/charges?to=bo"), "1").await;
    for (method, uri, body) in [
        ("PATCH", "/charges?to=bo", "1"),
        ("PUT", "/charges?to=bo", "1"),
        ("DELETE", "/charges?to=bo", "1"),
        ("POST", "/refunds?to=bo", "1"),
        ("POST", "/charges?to=cy", "1"),
        ("POST", "/charges?to=bo", "2"),
        ("POST", "/charges?to=bo1", ""),
    ] {
        let response = shop.send(keyed("k").method(method).uri(uri), body).await;
        assert_eq!(
            problem(response).await,
            "422 idempotency_key_reused",
            "{method} {uri}"
        );
    }
    let by_another_road = keyed("k")
        .uri("http://replica-2/charges?to=bo")
        .header("traceparent", "x");
    assert!(is_replay(&shop.send(by_another_road, "1").await));
    assert_eq!(shop.runs(), 1);
}

#[tokio::test]
async fn callers_never_share_an_answer() {
    let shop = Shop::counting(layer());
    for (account, key) in [
        ("ann", "a:k"),
        ("bo", "a:k"),
        ("anna", ":k"),
        ("ann:a", "k"),
        ("", "anna:k"),
    ] {
        let request = http::Request::post("/")
            .header("x-account", account)
            .header("idempotency-key", key);
        assert!(!is_replay(&shop.send(request, "").await));
    }
    let nameless = http::Request::post("/").header("idempotency-key", "k");
    assert_eq!(
        problem(shop.send(nameless, "").await).await,
        "400 caller_unknown"
    );
    assert_eq!(shop.runs(), 5);
}

#[tokio::test]
async fn every_spelling_of_a_key_is_the_same_key() {
    let shop = Shop::counting(layer());
    for (bare, other) in [
        ("a", r#""a""#),
        ("b", " \tb "),
        ("c", r#" "c";v=1"#),
        (r#"d"\e"#, r#""d\"\\e""#),
        ("clé", r#""clé""#),
    ] {
        assert!(!is_replay(&shop.charge(bare).await));
        assert!(is_replay(&shop.charge(other).await), "{other}");
    }
    assert!(is_replay(
        &shop
            .send(keyed("a").header("idempotency-key", "\"a\""), "9.99")
            .await
    ));
    assert!(!is_replay(&shop.charge("A").await));
}

#[tokio::test]
async fn a_key_has_1_to_255_characters() {
    let shop = Shop::counting(layer());
    for key in [
        "k".repeat(255),
        format!("\"{}\"", "q".repeat(255)),
        "é".repeat(255),
        "\"".into(),
    ] {
        assert_eq!(shop.charge(&key).await.status(), 200);
    }
    let two = keyed("a").header("idempotency-key", "b");
    for request in [
        keyed(&"k".repeat(256)),
        keyed(""),
        keyed(" "),
        keyed("\"\""),
        two,
    ] {
        assert_eq!(
            problem(shop.send(request, "").await).await,
            "400 idempotency_key_invalid"
        );
    }
    assert_eq!(shop.runs(), 4);
}

#[tokio::test]
async fn reads_and_unkeyed_requests_pass_through() {
    let shop = Shop::counting(layer().max_request_body(1));
    for _ in 0..2 {
        shop.send(unkeyed(), "not limited").await;
        shop.send(keyed("k").method("GET"), "").await;
    }
    assert_eq!(shop.runs(), 4);
}

#[tokio::test]
async fn a_required_key_is_asked_for_by_its_header_name() {
    let shop = Shop::counting(layer().require_key().header(" X-Request-Key"));
    assert!(
        text(shop.send(unkeyed(), "").await)
            .await
            .contains("x-request-key")
    );
    let patch = shop.send(keyed("k").method("PATCH"), "").await;
    assert_eq!(problem(patch).await, "400 idempotency_key_missing");

    for request in [
        unkeyed().method("GET"),
        unkeyed().method("PUT"),
        unkeyed().header("X-Request-Key", "k"),
    ] {
        assert_eq!(shop.send(request, "").await.status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn keys_expire_after_a_day() {
    let shop = Shop::counting(layer());
    shop.charge("k").await;
    sleep(secs(24 * 3600 - 1)).await;
    assert!(is_replay(&shop.charge("k").await));
    sleep(secs(1)).await;
    assert_eq!(text(shop.charge("k").await).await, "charge 2");
}

#[tokio::test]
async fn the_longest_settings_work() {
    let for_ever = Duration::MAX;
    let layer = layer()
        .expire_after(for_ever)
        .lease(for_ever)
        .store_timeout(for_ever)
        .handler_timeout(for_ever)
        .max_buffered(usize::MAX);
    let shop = Shop::counting(
        layer
            .max_request_body(usize::MAX)
            .max_response_body(usize::MAX),
    );
    shop.charge("k").await;
    assert!(is_replay(&shop.charge("k").await));
}

#[test]
#[should_panic = "`expire_after` must be more than zero"]
fn keys_cannot_expire_at_once() {
    let _ = layer().expire_after(Duration::ZERO);
}

#[tokio::test]
async fn a_layer_applied_twice_acts_once() {
    let layer = layer();
    let mut shop = Shop::counting(layer.clone());
    shop.app = shop.app.layer(layer);
    assert_eq!(text(shop.charge("k").await).await, "charge 1");
    assert!(is_replay(&shop.charge("k").await));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

    #[test]
    fn quoting_never_changes_a_key(bare in "[!#-~]([ -~]{0,20}[!-~])?") {
        let quoted = format!("\"{}\"", bare.replace('\\', r"\\").replace('"', r#"\""#));
        prop_assert_eq!(stored(&bare), stored(&quoted));
    }

    #[test]
    fn the_line_between_caller_and_key_cannot_move(joined in "[a-z:0-9\\x00]{8}", a in 0..8usize, b in 0..8usize) {
        let key = |at| Key::new(&joined[..at], &joined[at..]);
        prop_assert_eq!(key(a) == key(b), a == b);
    }
}
