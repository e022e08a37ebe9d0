//! The report of a call, read from tonic's own types.

use tonic::{Code, Status};
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{Report, ReportExt, StopReason};

use crate::script::{answers, ends, fails, preset, pushes_back, repeatable, sends};
use crate::shop::item;
use crate::stacks::five;
use crate::wire::Wire;

fn facts(report: &Report) -> (u32, StopReason, bool) {
    (
        report.attempts(),
        report.stop_reason(),
        report.may_have_been_processed(),
    )
}

#[tokio::test]
async fn a_response_and_a_status_both_tell_what_happened() {
    use StopReason::*;
    let unavailable = || fails(Code::Unavailable);
    let throttled = || pushes_back(Code::ResourceExhausted, "0");
    for (script, expected) in [
        (vec![answers("tea")], (1, Succeeded, true)),
        (vec![unavailable(), answers("tea")], (2, Succeeded, true)),
        (vec![unavailable()], (4, RetriesExhausted, true)),
        (vec![fails(Code::NotFound)], (1, NotRetryable, true)),
        (vec![throttled()], (4, RetriesExhausted, true)),
        (vec![Reply::refuse()], (5, RetriesExhausted, false)),
        (
            vec![Reply::lose_answer(), throttled()],
            (4, RetriesExhausted, true),
        ),
        (vec![ends(&[], Code::Aborted)], (1, NotRetryable, true)),
        (
            vec![unavailable(), ends(&[], Code::Aborted)],
            (2, NotRetryable, true),
        ),
        (
            vec![unavailable(), sends(&[]).then_cut_off()],
            (2, NotRetryable, true),
        ),
        (vec![Reply::status(503)], (4, RetriesExhausted, true)),
        (vec![Reply::reset()], (4, RetriesExhausted, true)),
    ] {
        let (_server, mut client) = Wire::Plain.scripted(&repeatable(), script.clone()).await;
        let result = client.get_item(item("tea")).await;
        assert_eq!(facts(&result.report()), expected, "{script:?}");
    }
}

#[tokio::test]
async fn a_status_holds_the_key_without_printing_it() {
    let (server, mut client) = Wire::Plain.scripted(&five!(), [fails(Code::Aborted)]).await;
    let status = client.get_item(item("tea")).await.unwrap_err();
    let key = &server.requests()[0].headers["idempotency-key"];
    assert_eq!(status.report().idempotency_key(), Some(key));
    assert!(!format!("{status} {status:?}").contains(key.to_str().unwrap()));
}

#[tokio::test]
async fn a_status_that_a_handler_passes_on_carries_no_report() {
    let layer = preset().idempotency_keys();
    let (_server, mut client) = Wire::Plain
        .scripted(&layer, [fails(Code::Unavailable)])
        .await;
    let status = client.get_item(item("tea")).await.unwrap_err();
    assert_eq!(status.report().attempts(), 4);

    let passed_on = Status::from_header_map(status.into_http::<()>().headers()).unwrap();
    assert_eq!(
        facts(&passed_on.report()),
        (1, StopReason::NotRetryable, true)
    );
    assert_eq!(passed_on.report().idempotency_key(), None);
}

#[tokio::test]
async fn a_proxy_gets_the_servers_headers_and_no_others() {
    let upstream = Upstream::new([fails(Code::NotFound)]);
    let request = || {
        let head = http::Request::post("/shop.Shop/GetItem");
        let head = head.header("content-type", "application/grpc");
        head.body(tonic::body::Body::empty()).unwrap()
    };
    let bare = upstream.clone().oneshot(request()).await.unwrap();
    let layered = preset().layer(upstream).oneshot(request()).await.unwrap();
    assert_eq!(layered.headers(), bare.headers());
}
