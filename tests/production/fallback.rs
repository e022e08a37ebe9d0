use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{
    Body, CircuitState, Error, ErrorKind, Failover, FallbackLayer, ReportExt, ResilienceLayer,
    StopReason,
};

use crate::support::{URL, get, http1_client, ms, post, secs, text};

fn to(backup: &Upstream) -> Failover {
    Failover::to(ResilienceLayer::new().layer(backup.clone())).origin("https://backup.test")
}

fn over_to(backup: &Upstream) -> FallbackLayer {
    FallbackLayer::new().fail_over(to(backup))
}

fn says(body: &'static str) -> Upstream {
    Upstream::new([Reply::ok().body(body)])
}

#[tokio::test(start_paused = true)]
async fn alternatives_are_tried_in_order_and_the_function_last() {
    let (second, third) = (Upstream::new([Reply::refuse()]), says("third"));
    let fallback = over_to(&second)
        .fail_over(to(&third))
        .respond_with(|failure| Some(Response::new(failure.cause().to_string().into())));
    let client = fallback.layer(Upstream::new([503]));

    let response = client.clone().oneshot(get(URL)).await.unwrap();
    assert_eq!(
        (
            response.report().attempts(),
            response.report().stop_reason()
        ),
        (1 + 4 + 1, StopReason::Succeeded)
    );
    assert_eq!(text(response).await, "third");

    third.set_script([502]);
    let response = client.oneshot(get(URL)).await.unwrap();
    assert_eq!(response.report().stop_reason(), StopReason::FellBack);
    assert_eq!(text(response).await, "502");
}

#[tokio::test(start_paused = true)]
async fn a_healthy_rejection_stands() {
    let backup = says("backup");
    let fallback = over_to(&backup).respond_with(|_| Some(Response::default()));
    assert_eq!(
        fallback
            .layer(Upstream::new([404]))
            .oneshot(get(URL))
            .await
            .unwrap()
            .status(),
        404
    );
    assert_eq!(backup.request_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn calls_skip_a_dead_primary_and_return_when_it_recovers() {
    let (primary, backup) = (Upstream::new([503]), says("backup"));
    let layer = ResilienceLayer::new().fallback(over_to(&backup));
    let client = layer.layer(primary.clone());
    let answer = async || text(client.clone().oneshot(get(URL)).await.unwrap()).await;
    for _ in 0..200 {
        assert_eq!(answer().await, "backup");
        sleep(ms(10)).await;
    }
    assert!(primary.request_count() < 30);
    assert_ne!(layer.circuits().state(), CircuitState::Closed);

    primary.set_script([Reply::ok().body("primary")]);
    sleep(ms(1250)).await;
    assert_eq!(answer().await, "primary");
}

#[tokio::test(start_paused = true)]
async fn a_write_that_may_have_been_processed_stays_put_even_with_a_key() {
    for script in [
        vec![Reply::lose_answer()],
        vec![Reply::status(503)],
        vec![Reply::lose_answer(), Reply::refuse()],
        vec![Reply::hang(), Reply::status(429)],
    ] {
        let backup = says("backup");
        let client = ResilienceLayer::new()
            .idempotency_keys()
            .fallback(over_to(&backup))
            .layer(Upstream::new(script));
        let report = client.oneshot(post(URL, "pay")).await.report();
        assert!(report.may_have_been_processed() && report.idempotency_key().is_some());
        assert_eq!(backup.request_count(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unprocessed_write_fails_over_but_the_backup_is_not_assumed_to_honour_its_key() {
    let (backup, third) = (Upstream::new([Reply::lose_answer()]), says("third"));
    let fallback = over_to(&backup).fail_over(to(&third));
    let client = ResilienceLayer::new()
        .idempotency_keys()
        .fallback(fallback)
        .layer(Upstream::new([Reply::refuse()]));
    let error = client.oneshot(post(URL, "pay")).await.unwrap_err();
    assert!(error.may_have_been_processed());
    assert_eq!((backup.request_count(), third.request_count()), (1, 0));
    assert_eq!(backup.requests()[0].body, "pay");
}

#[tokio::test(start_paused = true)]
async fn the_primarys_credentials_stay_behind_unless_asked_for() {
    let request = || {
        let mut request = Request::get(
            "https://me:SECRET@primary.test/v1?q=a%20b&Api-Key=SECRET&key=SECRET&private_token=SECRET&page_token=7&X-Amz-Signature=SECRET",
        );
        for name in ["authorization", "cookie", "x-api-key", "x-anything-at-all"] {
            request = request.header(name, "SECRET");
        }
        request
            .header("host", "primary.test")
            .header("accept", "text/plain")
            .header("x-tenant", "acme")
            .body(Body::empty())
            .unwrap()
    };
    let backup = says("");
    for failover in [
        to(&backup)
            .keep_header("X-Tenant")
            .header("authorization", "own\n"),
        to(&backup).keep_credentials(),
    ] {
        FallbackLayer::new()
            .fail_over(failover)
            .layer(Upstream::new([503]))
            .oneshot(request())
            .await
            .unwrap();
    }
    let [stripped, trusted] = &backup.requests()[..] else {
        panic!("two requests")
    };
    assert_eq!(stripped.uri, "https://backup.test/v1?q=a%20b&page_token=7");
    let mut headers: Vec<_> = stripped
        .headers
        .iter()
        .map(|(name, value)| (name.as_str(), value.to_str().unwrap()))
        .collect();
    headers.sort_unstable();
    assert_eq!(
        headers,
        [
            ("accept", "text/plain"),
            ("authorization", "own"),
            ("x-tenant", "acme")
        ]
    );
    assert_eq!(
        (trusted.header("x-api-key"), trusted.header("host")),
        (Some("SECRET"), None)
    );
}

#[tokio::test]
async fn hooks_rewrite_a_streamed_request_over_real_sockets() {
    let (primary, backup) = (Upstream::new([503]), says("backup"));
    let (primary_server, backup_server) = (
        primary.serve().await.unwrap(),
        backup.serve().await.unwrap(),
    );
    let failover = Failover::to(http1_client())
        .origin(&backup_server.url(""))
        .rewrite(|head| head.method = http::Method::POST)
        .rewrite_body(|body| *body = [&body[..], b" and more"].concat().into());
    let chunks =
        stream::iter(["a", "b"].map(|chunk| Ok::<_, Error>(Frame::data(Bytes::from(chunk)))));
    let request = Request::put(primary_server.url("/x"))
        .header("content-length", "2")
        .body(Body::new(StreamBody::new(chunks)));
    let response = FallbackLayer::new()
        .fail_over(failover)
        .layer(http1_client())
        .oneshot(request.unwrap())
        .await
        .unwrap();
    assert_eq!(text(response).await, "backup");
    let received = &backup.requests()[0];
    assert_eq!(
        (
            received.method.as_str(),
            received.uri.path(),
            &received.body[..]
        ),
        ("POST", "/x", &b"ab and more"[..])
    );
}

#[tokio::test(start_paused = true)]
async fn the_last_real_answer_survives_an_alternative_that_is_cut_off() {
    let cut_off = ResilienceLayer::new();
    cut_off.circuits().force_open();
    let fallback = FallbackLayer::new()
        .fail_over(Failover::to(cut_off.layer(says(""))))
        .respond_with(|_| None);
    let response = fallback
        .layer(Upstream::new([Reply::status(503).body("why")]))
        .oneshot(get(URL))
        .await
        .unwrap();
    assert_eq!(
        (response.status().as_u16(), response.report().attempts()),
        (503, 1)
    );
    assert_eq!(text(response).await, "why");
}

#[tokio::test(start_paused = true)]
async fn the_deadline_covers_the_alternatives() {
    let fallback = over_to(&Upstream::new([Reply::hang()]));
    let client = ResilienceLayer::new()
        .deadline(secs(5))
        .fallback(fallback)
        .layer(Upstream::new([503]));
    let start = Instant::now();
    assert_eq!(
        client.oneshot(get(URL)).await.unwrap_err().kind(),
        ErrorKind::Timeout
    );
    assert_eq!(start.elapsed(), secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_bare_alternative_that_hangs_gets_the_primarys_timeout() {
    let fallback = FallbackLayer::new()
        .fail_over(Failover::to(Upstream::new([Reply::hang()])))
        .fail_over(to(&says("third")));
    let client = ResilienceLayer::new()
        .fallback(fallback)
        .layer(Upstream::new([503]));

    let call = tokio::time::timeout(secs(35), client.oneshot(get(URL)));
    assert_eq!(text(call.await.unwrap().unwrap()).await, "third");
}

#[tokio::test(start_paused = true)]
async fn an_alternative_with_its_own_stack_keeps_its_longer_timeout() {
    let slow = Upstream::new([Reply::ok().body("backup").delay(secs(20))]);
    let layer = ResilienceLayer::new()
        .attempt_timeout(secs(1))
        .fallback(over_to(&slow));

    let response = layer.layer(Upstream::new([503])).oneshot(get(URL)).await;
    assert_eq!(text(response.unwrap()).await, "backup");
}

#[test]
#[should_panic = "`origin` must be a scheme and a host"]
fn an_origin_with_a_path_is_refused() {
    let _ = Failover::to(says("")).origin("https://backup.test/v1");
}

#[tokio::test(start_paused = true)]
async fn credentials_in_gateway_headers_and_less_usual_parameters_stay_behind() {
    let backup = says("");
    let query = "auth_key=S&private_token=S&app_key=S&secretKey=S&refresh_token=S&sort_key=age";
    let request = Request::get(format!("{URL}?{query}"))
        .header("grpc-metadata-authorization", "S")
        .header("grpc-accept-encoding", "gzip");
    let client = over_to(&backup).layer(Upstream::new([503]));
    let response = client.oneshot(request.body(String::new()).unwrap()).await;
    assert_eq!(response.unwrap().status(), 200);

    let received = &backup.requests()[0];
    assert_eq!(received.uri.query(), Some("sort_key=age"));
    let names: Vec<_> = received.headers.keys().collect();
    assert_eq!(names, ["grpc-accept-encoding"]);
}

#[tokio::test(start_paused = true)]
async fn an_alternative_whose_own_stack_gave_up_on_a_200_is_passed_over() {
    let overloaded = Upstream::new([Reply::ok()
        .header("content-type", "text/event-stream")
        .body("event: error\ndata: {\"error\":{\"type\":\"overloaded_error\"}}\n\n")]);
    let llm = ResilienceLayer::llm;
    let fallback = FallbackLayer::new()
        .fail_over(Failover::to(llm().layer(overloaded.clone())))
        .fail_over(to(&says("third")))
        .repeatable();

    let in_preset = llm().fallback(fallback.clone()).layer(overloaded.clone());
    assert_eq!(
        text(in_preset.oneshot(post(URL, "hi")).await.unwrap()).await,
        "third"
    );
    let by_hand = fallback.layer(llm().layer(overloaded));
    assert_eq!(
        text(by_hand.oneshot(post(URL, "hi")).await.unwrap()).await,
        "third"
    );
}

#[tokio::test(start_paused = true)]
async fn an_alternative_whose_layers_set_no_timeout_gets_the_primarys() {
    let backup = tower_steady::CircuitBreakerLayer::new().layer(Upstream::new([Reply::hang()]));
    let client = ResilienceLayer::new()
        .fallback(FallbackLayer::new().fail_over(Failover::to(backup)))
        .layer(Upstream::new([503]));

    let started = Instant::now();
    let error = client.oneshot(get(URL)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert!(started.elapsed() < secs(32));
}
