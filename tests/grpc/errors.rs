//! The code that the caller sees when there is no status from the server.

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::{ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status};
use tower::Layer;
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{
    CircuitState, ConcurrencyLimitLayer, Error, ErrorKind, IdempotencyKeyLayer, RateLimitLayer,
    ReportExt, RetryLayer, TimeoutLayer,
};

use crate::script::{answers, breaker, drain, preset, repeatable, sends};
use crate::shop::{ShopClient, item};
use crate::stacks::five;
use crate::support::net::closed_port;
use crate::support::{ms, secs, tls};
use crate::wire::{WIRES, Wire};

#[track_caller]
fn read(status: &Status) -> (Code, ErrorKind) {
    let error = Error::find(status).unwrap_or_else(|| panic!("not ours: {status:?}"));
    (status.code(), error.kind())
}

#[tokio::test]
async fn transport_failures_are_unavailable_through_any_layer() {
    macro_rules! check {
        ($($layer:expr),*) => {$(
            for wire in WIRES {
                let (_held, address) = closed_port();
                let mut client = ShopClient::new($layer.layer(wire.channel(address)));
                let status = client.get_item(item("tea")).await.unwrap_err();
                assert_eq!(read(&status), (Code::Unavailable, ErrorKind::Connect));
                assert!(!status.report().may_have_been_processed());

                let (server, mut client) = wire.scripted(&$layer, [Reply::reset()]).await;
                let status = client.get_item(item("tea")).await.unwrap_err();
                assert_eq!(read(&status), (Code::Unavailable, ErrorKind::Transport));
                assert!(status.report().may_have_been_processed());

                server.set_script([sends(&["a"]).then_cut_off()]);
                let status = client.get_item(item("tea")).await.unwrap_err();
                assert_eq!(read(&status), (Code::Unavailable, ErrorKind::Body));
            }
        )*};
    }
    let retry = || RetryLayer::new().max_retries(1);
    check!(
        preset(),
        five!(retry(), breaker(100), secs(30)),
        retry(),
        breaker(100),
        IdempotencyKeyLayer::new(),
        RateLimitLayer::per_second(1000),
        TimeoutLayer::new(secs(30))
    );
}

#[tokio::test]
async fn a_stream_that_breaks_or_ends_without_a_status_is_unavailable() {
    for wire in WIRES {
        for reply in [
            sends(&["a"]).then_cut_off(),
            sends(&["a"]).then_malformed(),
            sends(&["a"]),
        ] {
            let (server, mut client) = wire.scripted(&repeatable(), [reply]).await;
            let (names, error) = drain(client.list_items(item("all")).await.unwrap()).await;
            assert_eq!(names, ["a"]);
            assert_eq!(read(&error.unwrap()), (Code::Unavailable, ErrorKind::Body));
            assert_eq!(server.request_count(), 1);
        }
    }
}

#[tokio::test]
async fn a_proxys_error_page_has_the_code_of_its_http_status() {
    for (http, code) in [
        (502, Code::Unavailable),
        (429, Code::Unavailable),
        (401, Code::Unauthenticated),
        (404, Code::Unimplemented),
    ] {
        let page = Reply::status(http)
            .header("content-type", "text/html")
            .body("<html></html>");
        let layer = preset().retry(RetryLayer::new().max_retries(0));
        let (_server, mut client) = Wire::Plain.scripted(&layer, [page]).await;
        assert_eq!(client.get_item(item("tea")).await.unwrap_err().code(), code);
    }
}

#[tokio::test]
async fn silence_before_or_within_the_answer_is_deadline_exceeded() {
    for wire in WIRES {
        for (layer, reply) in [
            (preset().attempt_timeout(ms(50)), Reply::hang()),
            (preset().idle_timeout(ms(50)), sends(&["a"]).then_stall()),
        ] {
            let (_server, mut client) = wire.scripted(&layer, [reply]).await;
            let status = client.get_item(item("tea")).await.unwrap_err();
            assert_eq!(read(&status), (Code::DeadlineExceeded, ErrorKind::Timeout));
        }
    }
}

#[tokio::test]
async fn an_open_circuit_is_unavailable_and_a_full_limit_is_resource_exhausted() {
    for wire in WIRES {
        let layer = preset().rate_limit(RateLimitLayer::per_minute(1).fail_fast());
        let (server, mut client) = wire.scripted(&layer, [answers("tea")]).await;
        client.get_item(item("tea")).await.unwrap();
        let status = client.get_item(item("tea")).await.unwrap_err();
        assert_eq!(
            read(&status),
            (Code::ResourceExhausted, ErrorKind::RateLimited)
        );

        layer.circuits().force_open();
        let status = client.get_item(item("tea")).await.unwrap_err();
        assert_eq!(read(&status), (Code::Unavailable, ErrorKind::CircuitOpen));
        assert_eq!((status.report().attempts(), server.request_count()), (0, 1));
    }
}

#[tokio::test]
async fn a_stream_holds_its_slot_and_a_call_with_none_is_resource_exhausted() {
    let layer = preset().concurrency_limit(ConcurrencyLimitLayer::new(1).fail_fast());
    let script = [sends(&["a"]).then_stall(), answers("tea")];
    let (_server, mut client) = Wire::Plain.scripted(&layer, script).await;
    let stream = client.list_items(item("all")).await.unwrap();
    let status = client.get_item(item("tea")).await.unwrap_err();
    assert_eq!(
        read(&status),
        (Code::ResourceExhausted, ErrorKind::Overloaded)
    );

    drop(stream);
    client.get_item(item("tea")).await.unwrap();
}

#[tokio::test]
async fn an_untrusted_certificate_is_tried_once_and_named() {
    let server = Upstream::new([answers("tea")]).serve().await.unwrap();
    let url = format!("https://{}", tls::in_front_of(server.address()).await);
    let endpoint = Endpoint::try_from(url)
        .unwrap()
        .tls_config(ClientTlsConfig::new());
    let mut client = ShopClient::new(repeatable().layer(endpoint.unwrap().connect_lazy()));
    let status = client.get_item(item("tea")).await.unwrap_err();
    assert_eq!(read(&status), (Code::Unavailable, ErrorKind::Connect));
    assert_eq!(status.report().attempts(), 1);
    assert!(status.message().contains("certificate"), "{status}");
}

#[tokio::test]
async fn a_handshake_that_times_out_proves_that_nothing_was_sent() {
    // The listener never accepts, so the TLS handshake hangs.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = Endpoint::try_from(format!("https://{}", listener.local_addr().unwrap()));
    let endpoint = endpoint
        .unwrap()
        .tls_config(ClientTlsConfig::new().timeout(ms(20)));
    let mut client = ShopClient::new(preset().layer(endpoint.unwrap().connect_lazy()));
    let report = client.get_item(item("tea")).await.report();
    assert_eq!(
        (report.attempts(), report.may_have_been_processed()),
        (4, false)
    );
}

#[tokio::test]
async fn a_call_that_the_caller_cancels_is_cancelled_and_not_the_servers_fault() {
    macro_rules! check {
        ($layer:expr, $circuits:expr) => {
            let mut client = ShopClient::new($layer.layer(Wire::Plain.echo().await));
            let (_open, outgoing) = mpsc::channel(1);
            let mut request = Request::new(ReceiverStream::new(outgoing));
            let handle = request.cancellation_handle();
            let response = client.haggle(request).await.unwrap();
            handle.cancel();
            assert_eq!(drain(response).await.1.unwrap().code(), Code::Cancelled);

            let (_open, outgoing) = mpsc::channel(1);
            let mut request = Request::new(ReceiverStream::new(outgoing));
            request.cancellation_handle().cancel();
            let status = client.place_order(request).await.unwrap_err();
            assert_eq!(
                (status.code(), status.report().attempts()),
                (Code::Cancelled, 1)
            );
            assert_eq!($circuits.state(), CircuitState::Closed);
        };
    }
    let layer = repeatable().circuit_breaker(breaker(1));
    check!(layer, layer.circuits());
    let layer = breaker(1);
    check!(layer, layer.handle());
    check!(
        five!(RetryLayer::new(), layer.clone(), secs(30)),
        layer.handle()
    );
}

#[tokio::test]
async fn a_message_that_cannot_be_encoded_keeps_tonics_code_and_is_not_retried() {
    let channel = Wire::Plain.echo().await;
    let mut bare = ShopClient::new(channel.clone()).max_encoding_message_size(2);
    let expected = bare.get_item(item("teapot")).await.unwrap_err().code();

    let layer = repeatable().circuit_breaker(breaker(1));
    let mut client = ShopClient::new(layer.layer(channel)).max_encoding_message_size(2);
    let status = client.get_item(item("teapot")).await.unwrap_err();
    assert_eq!(read(&status), (expected, ErrorKind::Request));
    assert_eq!(status.report().attempts(), 1);
    assert_eq!(layer.circuits().state(), CircuitState::Closed);
}
