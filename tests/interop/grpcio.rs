//! A tonic client against Python's grpcio, which is gRPC's C core.

use tokio_stream::{StreamExt, iter};
use tonic::transport::Channel;
use tonic::{Code, Request, Status};
use tower::Layer;
use tower_steady::{
    Backoff, Budget, CircuitBreakerLayer, CircuitState, ReportExt, Resilience, ResilienceLayer,
    RetryLayer,
};

use crate::load::Load;
use crate::programs::{Grpcio, channel};
use crate::shop::{ShopClient, item};
use crate::support::{ms, secs};

async fn serve(layer: &ResilienceLayer) -> (Grpcio, ShopClient<Resilience<Channel>>) {
    let server = Grpcio::start().await;
    let client = ShopClient::new(layer.layer(channel(server.port)));
    (server, client)
}

fn repeatable() -> ResilienceLayer {
    ResilienceLayer::new().idempotent("shop.Shop")
}

fn scripted<T>(message: T, script: &[(&'static str, &str)]) -> Request<T> {
    let mut request = Request::new(message);
    for &(name, value) in script {
        request.metadata_mut().insert(name, value.parse().unwrap());
    }
    request
}

#[tokio::test]
#[ignore = "needs python3-grpcio"]
async fn every_kind_of_call_recovers_from_failures() {
    let (server, mut client) = serve(&repeatable()).await;
    let twice = &[("fail-times", "2"), ("fail-code", "UNAVAILABLE")];
    let one = || scripted(item("tea"), twice);
    let stream = || scripted(iter([item("tea")]), twice);

    assert_eq!(
        client.get_item(one()).await.unwrap().into_inner(),
        item("tea")
    );
    assert_eq!(
        client.place_order(stream()).await.unwrap().into_inner(),
        item("tea")
    );
    for (response, count) in [
        (client.list_items(one()).await, 2),
        (client.haggle(stream()).await, 1),
    ] {
        let items: Result<Vec<_>, _> = response.unwrap().into_inner().collect().await;
        assert_eq!(items.unwrap(), vec![item("tea"); count]);
    }
    let counts = server
        .journal()
        .into_iter()
        .map(|entry| entry.previous_attempts);
    assert_eq!(Vec::from_iter(counts), [0, 1, 2].repeat(4));
}

#[tokio::test]
#[ignore = "needs python3-grpcio"]
async fn final_answers_reach_the_caller_after_one_attempt() {
    let (server, mut client) = serve(&repeatable()).await;
    for (name, extra, code) in [
        ("NOT_FOUND", ("unused", ""), Code::NotFound),
        (
            "RESOURCE_EXHAUSTED",
            ("unused", ""),
            Code::ResourceExhausted,
        ),
        ("UNAVAILABLE", ("pushback", "-1"), Code::Unavailable),
    ] {
        let request = scripted(
            item("tea"),
            &[("fail-times", "1"), ("fail-code", name), extra],
        );
        let status = client.get_item(request).await.unwrap_err();
        assert_eq!((status.code(), status.message()), (code, "from grpcio"));
    }
    let response = client.list_items(scripted(item("tea"), &[("break-stream", "1")]));
    let items = response.await.unwrap().into_inner();
    let codes: Vec<_> = items
        .map(|item| item.err().map(|status| status.code()))
        .collect()
        .await;
    assert_eq!(codes, [None, None, Some(Code::Unavailable)]);
    assert_eq!(server.journal().len(), 4);
}

#[tokio::test]
#[ignore = "needs python3-grpcio"]
async fn a_pushback_is_waited_out_and_comes_off_the_deadline() {
    let (server, mut client) = serve(&ResilienceLayer::new().idempotent("shop.Shop")).await;
    for code in ["UNAVAILABLE", "RESOURCE_EXHAUSTED"] {
        let script = [
            ("fail-times", "1"),
            ("fail-code", code),
            ("pushback", "500"),
        ];
        let mut request = scripted(item("tea"), &script);
        request.set_timeout(secs(30));
        assert_eq!(
            client.get_item(request).await.unwrap().report().attempts(),
            2
        );
    }
    for attempts in server.journal().chunks(2) {
        assert!(attempts[1].at - attempts[0].at >= 0.5, "{attempts:?}");
        // The C core rounds deadlines up by a millisecond or two.
        assert!(attempts[1].time_left <= 29.51, "{attempts:?}");
    }
}

#[tokio::test]
#[ignore = "needs python3-grpcio"]
async fn an_overdue_call_is_deadline_exceeded_whichever_side_notices_first() {
    let breaker = CircuitBreakerLayer::new().consecutive_failures(1000);
    let (_server, mut client) = serve(&repeatable().circuit_breaker(breaker)).await;
    for millis in 10..40 {
        let request = || {
            let mut request = scripted(item("tea"), &[("stall", "1")]);
            request.set_timeout(ms(millis));
            request
        };
        let unary = client.get_item(request()).await.map(drop);
        let stream = async {
            let items = client.list_items(request()).await?.into_inner();
            items.collect::<Result<Vec<_>, _>>().await.map(drop)
        };
        for status in [unary.unwrap_err(), stream.await.unwrap_err()] {
            assert_eq!(status.code(), Code::DeadlineExceeded, "{status}");
        }
    }
}

#[tokio::test]
#[ignore = "needs python3-grpcio"]
async fn a_stream_whose_server_is_killed_ends_as_unavailable() {
    let (mut server, mut client) = serve(&repeatable()).await;
    let response = client.list_items(scripted(item("tea"), &[("stall", "1")]));
    let mut items = response.await.unwrap().into_inner();
    for _ in 0..2 {
        items.message().await.unwrap().unwrap();
    }
    server.kill().await;
    assert_eq!(items.message().await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs python3-grpcio"]
async fn a_kill_and_a_restart_duplicate_no_order_and_need_no_new_client() {
    let layer = ResilienceLayer::new();
    let (mut server, client) = serve(&layer).await;
    let load = Load::start(8, move |name| {
        let mut client = client.clone();
        async move { client.place_order(iter([item(&name)])).await.map(drop) }
    });
    load.wait_for_successes(100).await;
    server.kill().await;
    let circuits = layer.circuits();
    crate::programs::until("the circuit opens", || {
        circuits.state() != CircuitState::Closed
    })
    .await;
    server.restart().await;
    load.wait_for_successes(100).await;

    let failures = load
        .reconcile(|| server.journal().into_iter().map(|entry| entry.name))
        .await;
    assert!(!failures.is_empty());
    for (status, handled) in failures {
        assert_eq!(status.code(), Code::Unavailable, "{status}");
        assert!(
            !handled || status.report().may_have_been_processed(),
            "{status}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs python3-grpcio"]
async fn patient_retries_carry_repeatable_calls_across_a_restart() {
    let retry = RetryLayer::new()
        .idempotent("/shop.Shop/GetItem")
        .max_retries(600)
        .backoff(Backoff::constant(ms(100)))
        .budget(Budget::unlimited());
    let mut server = Grpcio::start().await;
    let client = ShopClient::new(retry.layer(channel(server.port)));
    let load = Load::start(8, move |name| {
        let mut client = client.clone();
        async move {
            assert_eq!(client.get_item(item(&name)).await?.into_inner().name, name);
            Ok::<_, Status>(())
        }
    });
    load.wait_for_successes(100).await;
    server.kill().await;
    server.restart().await;
    load.wait_for_successes(100).await;

    for (_, result) in load.finish().await {
        result.unwrap();
    }
    assert!(
        server
            .journal()
            .iter()
            .any(|entry| entry.previous_attempts > 0)
    );
}
