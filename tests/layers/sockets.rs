//! The whole stack around a real hyper client.

use h2::Reason;
use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use rustls::RootCertStore;
use tokio::io::{copy, sink};
use tower::Layer;
use tower_steady::{
    CircuitBreakerLayer, CircuitState, ConnectTimeoutLayer, ErrorKind, Phase, ReportExt,
    ResilienceLayer,
    StopReason::*,
    testing::{Reply, Upstream},
};

use crate::support::net::{closed_port, serve_connections};
use crate::support::tls;
use crate::{fixtures::*, peers::*};

fn stack() -> ResilienceLayer {
    ResilienceLayer::new().retry(quick_retry())
}

#[tokio::test]
async fn a_throttle_and_an_error_are_ridden_out_no_sooner_than_asked() {
    let script = [throttle("2"), Reply::status(500), Reply::ok().body("done")];
    let server = Upstream::new(script).serve().await.unwrap();
    let client = ResilienceLayer::new().layer(http1_client());

    let response = call(&client, get(server.url("/"))).await.unwrap();
    assert_eq!(ending(&response), (3, Succeeded));
    assert_eq!(text(response).await, "done");
    assert_eq!(server.request_count(), 3);
    assert!(server.gaps()[0] >= secs(2));
}

#[tokio::test]
async fn constant_failure_ends_after_four_requests_on_one_connection() {
    for client in clients() {
        let server = Upstream::new([Reply::status(500).body("down")])
            .serve()
            .await
            .unwrap();
        let response = call(&ResilienceLayer::new().layer(client), get(server.url("/")))
            .await
            .unwrap();
        assert_eq!(ending(&response), (4, RetriesExhausted));
        assert_eq!(text(response).await, "down");
        assert_eq!(server.request_count(), 4);
        assert!(
            server.connection_count() < 4,
            "rejected responses give their connection back"
        );
    }
}

#[tokio::test]
async fn an_open_circuit_refuses_one_host_while_another_is_served() {
    let bad = Upstream::new([500]).serve().await.unwrap();
    let good = Upstream::new([200]).serve().await.unwrap();
    let breaker = CircuitBreakerLayer::new()
        .consecutive_failures(4)
        .open_for(secs(600));
    let client = stack().circuit_breaker(breaker).layer(http1_client());

    assert_eq!(status(&client, get(bad.url("/"))).await, 500);
    let refusal = futures_util::FutureExt::now_or_never(call(&client, get(bad.url("/"))));
    let error = refusal.expect("a refusal waits for nothing").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::CircuitOpen);
    assert_eq!(bad.request_count(), 4);
    assert_eq!(status(&client, get(good.url("/"))).await, 200);
}

#[tokio::test]
async fn a_charge_whose_answer_is_lost_is_retried_with_its_key_and_happens_once() {
    for client in clients() {
        let till = forgetful_till("idempotency-key").serve().await.unwrap();
        let client = stack().idempotency_keys().layer(client);

        let response = call(&client, post(till.url("/charges"), "10"))
            .await
            .unwrap();
        assert_eq!(text(response).await, "charge 1");
        assert_eq!((till.request_count(), till.processed_count()), (2, 1));
    }
}

#[tokio::test]
async fn a_charge_without_a_key_is_not_retried() {
    for client in clients() {
        let till = forgetful_till("idempotency-key").serve().await.unwrap();
        let error = call(&stack().layer(client), post(till.url("/charges"), "10"))
            .await
            .unwrap_err();
        assert_eq!(ending(&error), (1, NotSafeToRepeat));
        assert!(error.may_have_been_processed());
        assert_eq!(till.request_count(), 1);
    }
}

#[tokio::test]
async fn a_pooled_connection_that_closes_on_reuse_is_retried_only_when_safe() {
    for (layer, method, attempts) in [
        (stack(), "GET", (2, Succeeded)),
        (stack().idempotency_keys(), "POST", (2, Succeeded)),
        (stack(), "POST", (1, NotSafeToRepeat)),
    ] {
        let script = [Reply::ok(), Reply::lose_answer(), Reply::ok()];
        let server = Upstream::new(script).serve().await.unwrap();
        let client = layer.layer(http1_client());
        text(call(&client, get(server.url("/"))).await.unwrap()).await;

        let mut request = get(server.url("/"));
        *request.method_mut() = method.parse().unwrap();
        assert_eq!(ending(&call(&client, request).await), attempts);
        assert_eq!(server.connection_count(), attempts.0 as usize);
    }
}

#[tokio::test]
async fn a_stream_that_the_server_never_processed_is_retried_whatever_its_method() {
    for refusal in [H2::Reset(Reason::REFUSED_STREAM), H2::GoAway] {
        let client = stack().layer(http2_client());
        let recovered = call(&client, post(h2_server(&[refusal, H2::Ok]).await, "order")).await;
        assert_eq!(ending(&recovered), (2, Succeeded));

        let error = call(&client, post(h2_server(&[refusal]).await, "order"))
            .await
            .unwrap_err();
        // The first refusal is retried at once, and does not count as a retry.
        assert_eq!(ending(&error), (5, RetriesExhausted));
        assert!(!error.may_have_been_processed());
    }
}

#[tokio::test]
async fn other_stream_failures_may_have_been_processed() {
    let resets = [
        Reason::INTERNAL_ERROR,
        Reason::CANCEL,
        Reason::ENHANCE_YOUR_CALM,
        Reason::NO_ERROR,
    ];
    for failure in resets
        .map(H2::Reset)
        .into_iter()
        .chain([H2::AcceptAndGoAway])
    {
        let client = stack().layer(http2_client());
        let write = call(&client, post(h2_server(&[failure, H2::Ok]).await, "order")).await;
        assert_eq!(ending(&write), (1, NotSafeToRepeat));
        let read = call(&client, get(h2_server(&[failure, H2::Ok]).await)).await;
        assert_eq!(read.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn a_tcp_reset_is_transient() {
    for client in clients() {
        let server = Upstream::new([Reply::reset(), Reply::ok()])
            .serve()
            .await
            .unwrap();
        assert_eq!(
            status(&stack().layer(client), get(server.url("/"))).await,
            200
        );
        assert_eq!(server.request_count(), 2);
    }
}

#[tokio::test]
async fn a_refused_connection_is_retried_whatever_the_method() {
    let (_held, address) = closed_port();
    let request = post(format!("http://{address}/"), "order");
    let error = call(&stack().layer(http1_client()), request)
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Connect);
    assert_eq!(ending(&error), (4, RetriesExhausted));
    assert!(!error.may_have_been_processed());
}

#[tokio::test]
async fn a_url_that_the_client_cannot_use_is_not_retried() {
    let error = call(&stack().layer(http1_client()), get("/no-host"))
        .await
        .unwrap_err();
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::Request, 1));
    assert!(!error.may_have_been_processed());
}

#[tokio::test]
async fn an_untrusted_certificate_is_final_and_visible_and_a_trusted_one_works() {
    let server = Upstream::new([503, 200]).serve().await.unwrap();
    let url = format!("https://{}/", tls::in_front_of(server.address()).await);
    let mut roots = RootCertStore::empty();
    roots.add(tls::certificate().der().clone()).unwrap();
    let client =
        |roots| stack().layer(Client::builder(TokioExecutor::new()).build(tls_connector(roots)));

    let error = call(&client(RootCertStore::empty()), get(&url))
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), ending(&error)),
        (ErrorKind::Connect, (1, NotRetryable))
    );
    let mut causes =
        std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
    assert!(causes.any(|cause| cause.to_string().contains("invalid peer certificate")));

    assert_eq!(
        ending(&call(&client(roots), get(&url)).await),
        (2, Succeeded)
    );
}

#[tokio::test]
async fn a_stalled_tls_handshake_times_out_as_a_connect_and_is_retried() {
    let silent =
        serve_connections(
            |mut stream| async move { copy(&mut stream, &mut sink()).await.map(drop) },
        )
        .await;
    let connector = ConnectTimeoutLayer::new(ms(50)).layer(tls_connector(RootCertStore::empty()));
    let client = stack().layer(Client::builder(TokioExecutor::new()).build(connector));

    let error = call(&client, post(format!("https://{silent}/"), "order"))
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.phase()),
        (ErrorKind::Timeout, Some(Phase::Connect))
    );
    assert_eq!(ending(&error), (4, RetriesExhausted));
    assert!(!error.report().may_have_been_processed());
}

#[tokio::test]
async fn a_silent_server_and_a_silent_body_time_out_in_their_own_phases() {
    for client in clients() {
        let hung = Upstream::new([Reply::hang()]).serve().await.unwrap();
        let impatient = stack().attempt_timeout(ms(50)).layer(client.clone());
        let error = call(&impatient, post(hung.url("/"), "")).await.unwrap_err();
        assert_eq!(error.phase(), Some(Phase::Attempt));

        let stalled = Upstream::new([Reply::ok().body("one").then_stall()])
            .serve()
            .await
            .unwrap();
        let response = call(
            &stack().idle_timeout(ms(50)).layer(client),
            get(stalled.url("/")),
        )
        .await;
        let error = response.unwrap().into_body().collect().await.unwrap_err();
        assert_eq!(error.phase(), Some(Phase::Idle));
    }
}

#[tokio::test]
async fn bodies_that_break_on_the_wire_open_the_circuit() {
    for client in clients() {
        let server = Upstream::new([Reply::ok().body("start").then_cut_off()])
            .serve()
            .await
            .unwrap();
        let breaker = CircuitBreakerLayer::new()
            .consecutive_failures(2)
            .open_for(secs(600));
        let client = breaker.layer(client);
        for _ in 0..2 {
            let response = call(&client, get(server.url("/"))).await.unwrap();
            assert_eq!(
                response.into_body().collect().await.unwrap_err().kind(),
                ErrorKind::Body
            );
        }
        assert_eq!(breaker.handle().state(), CircuitState::Open);
    }
}
