//! One key for each logical call.

use http::Method;
use tokio::time::Instant;
use tower::{Layer, ServiceBuilder};
use tower_steady::{
    Backoff, ErrorKind, IdempotencyKeyLayer, ReportExt, ResilienceLayer, RetryLayer,
    StopReason::*,
    testing::{Reply, Upstream},
};

use crate::fixtures::*;

const KEY: &str = "idempotency-key";

async fn key_sent(
    layer: IdempotencyKeyLayer,
    method: Method,
    given: Option<&str>,
) -> Option<String> {
    let upstream = Upstream::new([200]);
    let mut request = given
        .into_iter()
        .fold(get(URL), |request, key| with_header(request, KEY, key));
    *request.method_mut() = method;
    status(&layer.layer(upstream.clone()), request).await;
    upstream.requests()[0].header(KEY).map(str::to_owned)
}

#[tokio::test(start_paused = true)]
async fn attempts_share_a_key_and_calls_do_not() {
    let till = forgetful_till(KEY);
    let client = ServiceBuilder::new()
        .layer(IdempotencyKeyLayer::new())
        .layer(quick_retry())
        .service(till.clone());
    assert_eq!(
        text(call(&client, post(URL, "10")).await.unwrap()).await,
        "charge 1"
    );
    assert_eq!(
        text(call(&client, post(URL, "10")).await.unwrap()).await,
        "charge 2"
    );
    assert_eq!((till.request_count(), till.processed_count()), (4, 2));

    let key = uuid::Uuid::parse_str(till.requests()[0].header(KEY).unwrap()).unwrap();
    assert_eq!(key.get_version_num(), 4);
}

#[tokio::test(start_paused = true)]
async fn with_the_layers_in_the_wrong_order_the_customer_is_still_charged_once() {
    // The server's invitation assumes that the same key will come back.
    let invites = Reply::status(500)
        .header("stripe-should-retry", "true")
        .processed(true);
    for till in [forgetful_till(KEY), Upstream::new([invites, Reply::ok()])] {
        let client = ServiceBuilder::new()
            .layer(quick_retry())
            .layer(IdempotencyKeyLayer::new())
            .service(till.clone());
        assert_eq!(
            ending(&call(&client, post(URL, "10")).await),
            (1, NotSafeToRepeat)
        );
        assert_eq!(till.processed_count(), 1);
    }
}

#[tokio::test]
async fn only_the_chosen_methods_get_a_key() {
    for (method, by_default, chosen) in [
        (Method::POST, true, false),
        (Method::PATCH, true, false),
        (Method::DELETE, false, true),
        (Method::GET, false, false),
    ] {
        let layer = IdempotencyKeyLayer::new();
        assert_eq!(
            key_sent(layer.clone(), method.clone(), None)
                .await
                .is_some(),
            by_default
        );
        assert_eq!(
            key_sent(layer.methods([Method::DELETE]), method, None)
                .await
                .is_some(),
            chosen
        );
    }
}

#[tokio::test]
async fn a_callers_key_is_kept_unless_it_is_blank() {
    let layer = || IdempotencyKeyLayer::new().quoted();
    assert_eq!(
        key_sent(layer(), Method::POST, Some("order-7"))
            .await
            .unwrap(),
        "order-7"
    );
    assert_eq!(
        key_sent(layer(), Method::POST, Some(" "))
            .await
            .unwrap()
            .len(),
        38
    );
}

#[tokio::test]
async fn generated_keys_are_sent_bare_or_quoted() {
    let layer = IdempotencyKeyLayer::new().generator(|| r#"a"b"#.to_owned());
    assert_eq!(
        key_sent(layer.clone(), Method::POST, None).await.unwrap(),
        r#"a"b"#
    );
    assert_eq!(
        key_sent(layer.quoted(), Method::POST, None).await.unwrap(),
        r#""a\"b""#
    );
}

#[tokio::test]
async fn a_generated_key_that_is_no_header_value_stops_the_call() {
    for bad in ["", "two\r\nlines", "schlüssel"] {
        let upstream = Upstream::new([200]);
        let client = IdempotencyKeyLayer::new()
            .generator(move || bad.to_owned())
            .layer(upstream.clone());
        assert_eq!(
            call(&client, post(URL, "")).await.unwrap_err().kind(),
            ErrorKind::Request
        );
        assert_eq!(upstream.request_count(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn retry_works_the_same_under_a_custom_header() {
    let keys = IdempotencyKeyLayer::new().header("PayPal-Request-Id");
    let till = forgetful_till("paypal-request-id");
    let by_hand = keys.layer(quick_retry().layer(till.clone()));
    let preset = ResilienceLayer::new()
        .idempotency_keys_with(keys)
        .layer(till.clone());

    assert_eq!(status(&by_hand, post(URL, "10")).await, 200);
    assert_eq!(status(&preset, post(URL, "10")).await, 200);
    assert_eq!(till.processed_count(), 2);
    assert!(
        till.requests()
            .iter()
            .all(|request| request.header(KEY).is_none())
    );
}

#[tokio::test(start_paused = true)]
async fn a_key_in_use_is_waited_out() {
    let done = Instant::now() + secs(3);
    let mut first = true;
    let upstream = Upstream::from_fn(move |request| match std::mem::take(&mut first) {
        true => Reply::ok().delay(secs(3)),
        false if request.at < done => Reply::status(409),
        false => Reply::ok().body("stored").processed(false),
    });
    let retry = RetryLayer::new().backoff(Backoff::constant(secs(1)));
    let layer = ResilienceLayer::new()
        .idempotency_keys()
        .attempt_timeout(secs(1))
        .retry(retry);

    let response = call(&layer.layer(upstream.clone()), post(URL, "10"))
        .await
        .unwrap();
    assert_eq!(ending(&response), (3, Succeeded));
    assert_eq!(text(response).await, "stored");
    let requests = upstream.requests();
    assert!(
        requests
            .iter()
            .all(|request| request.headers[KEY] == requests[0].headers[KEY])
    );
}

#[tokio::test(start_paused = true)]
async fn a_conflict_without_a_key_is_final() {
    let client = ResilienceLayer::new()
        .repeatable()
        .layer(Upstream::new([409, 200]));
    assert_eq!(
        ending(&call(&client, post(URL, "10")).await),
        (1, NotRetryable)
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_call_reports_the_key_that_resumes_it() {
    let till = forgetful_till(KEY);
    let layer = ResilienceLayer::new()
        .idempotency_keys()
        .retry(RetryLayer::new().max_retries(0));
    let client = layer.layer(till.clone());

    let report = call(&client, post(URL, "10")).await.report();
    let key = report.idempotency_key().unwrap().to_str().unwrap();
    assert!(!format!("{report:?}").contains(key));
    assert_eq!(
        status(&client, with_header(post(URL, "10"), KEY, key)).await,
        200
    );
    assert_eq!(till.processed_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_breaks_after_a_good_head_reports_the_key_and_the_attempts() {
    use http_body_util::BodyExt;
    use tower::ServiceExt;

    let upstream = Upstream::new([Reply::status(503), Reply::ok().body("a").then_cut_off()]);
    let client = ResilienceLayer::new()
        .idempotency_keys()
        .layer(upstream.clone());
    for attempts in [2, 1] {
        let response = client.clone().oneshot(post(URL, "pay")).await.unwrap();
        let report = response.into_body().collect().await.unwrap_err().report();
        let sent = upstream.requests().pop().unwrap();
        assert_eq!(
            (report.attempts(), report.idempotency_key()),
            (attempts, sent.headers.get("idempotency-key"))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_keyed_call_waits_for_its_running_attempt_but_not_for_ever() {
    let in_use = || Reply::status(409).header("retry-after", "1");
    let layer = ResilienceLayer::new().idempotency_keys();

    let script = std::iter::repeat_n(in_use(), 9).chain([Reply::ok()]);
    assert_eq!(
        status(&layer.layer(Upstream::new(script)), post(URL, "pay")).await,
        200
    );

    let stuck = Upstream::new([in_use()]);
    let (answer, took) = timed(status(&layer.layer(stuck.clone()), post(URL, "pay"))).await;
    assert_eq!(answer, 409);
    assert!((secs(90)..=secs(120)).contains(&took), "{took:?}");
    assert!(stuck.request_count() < 25);
}
