//! gRPC's retry design: what is sent again, when, and with what metadata.

use tokio_stream::iter;
use tonic::Code;
use tower::Layer;
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{Backoff, HedgeLayer, ReportExt, ResilienceLayer, RetryLayer, StopReason};

use crate::script::{answers, ends, fails, framed, preset, pushes_back, repeatable};
use crate::shop::{Item, ShopClient, item};
use crate::stacks::five;
use crate::support::ms;
use crate::support::net::closed_port;
use crate::wire::{WIRES, Wire};

/// The code that the caller sees and the number of attempts, when a success would follow `first`.
async fn after(wire: Wire, layer: &ResilienceLayer, first: Reply) -> (Code, usize) {
    let (server, mut client) = wire.scripted(layer, [first, answers("tea")]).await;
    let result = client.get_item(item("tea")).await;
    let code = result.map_or_else(|status| status.code(), |_| Code::Ok);
    (code, server.request_count())
}

#[tokio::test]
async fn a_trailers_only_failure_is_retried_with_the_same_message_and_a_count() {
    for wire in WIRES {
        let script = [
            fails(Code::Unavailable),
            fails(Code::Unavailable),
            answers("tea"),
        ];
        let (server, mut client) = wire.scripted(&repeatable(), script).await;
        assert_eq!(
            client.get_item(item("tea")).await.unwrap().get_ref().name,
            "tea"
        );

        let requests = server.requests();
        let counts = requests
            .iter()
            .map(|seen| seen.header("grpc-previous-rpc-attempts"));
        assert_eq!(Vec::from_iter(counts), [None, Some("1"), Some("2")]);
        assert!(
            requests
                .iter()
                .all(|seen| seen.body == framed(&item("tea")))
        );
    }
}

#[tokio::test]
async fn response_headers_commit_the_call() {
    for wire in WIRES {
        let outcome = after(wire, &repeatable(), ends(&[], Code::Unavailable)).await;
        assert_eq!(outcome, (Code::Unavailable, 1));
    }
}

#[tokio::test]
async fn only_named_methods_and_services_are_repeated() {
    for (name, attempts) in [
        ("/shop.Shop/GetItem", 2),
        ("shop.Shop/GetItem", 2),
        ("/shop.Shop/", 2),
        ("/shop.Shop/*", 2),
        ("/shop.Shop/PlaceOrder", 1),
        ("/shop.Shop/Get", 1),
        ("shop.Till", 1),
    ] {
        let layer = preset().idempotent(name);
        let outcome = after(Wire::Plain, &layer, fails(Code::Unavailable)).await;
        assert_eq!(outcome.1, attempts, "{name}");
    }
}

#[tokio::test]
async fn an_undeclared_method_is_not_repeated_once_the_server_may_have_acted() {
    for wire in WIRES {
        let proxy_error = Reply::status(503);
        for first in [
            fails(Code::Unavailable),
            Reply::lose_answer(),
            Reply::reset(),
            proxy_error,
        ] {
            assert_eq!(
                after(wire, &preset(), first.clone()).await,
                (Code::Unavailable, 1)
            );
            assert_eq!(after(wire, &repeatable(), first).await, (Code::Ok, 2));
        }
    }
}

#[tokio::test]
async fn unavailable_is_the_only_code_retried_by_default() {
    for code in (1..=16).map(Code::from) {
        let expected = if code == Code::Unavailable {
            (Code::Ok, 2)
        } else {
            (code, 1)
        };
        assert_eq!(
            after(Wire::Plain, &repeatable(), fails(code)).await,
            expected
        );
    }
}

#[tokio::test]
async fn the_user_names_the_codes() {
    let layer = repeatable().grpc_codes([Code::Aborted]);
    assert_eq!(
        after(Wire::Plain, &layer, fails(Code::Aborted)).await,
        (Code::Ok, 2)
    );
    let outcome = after(Wire::Plain, &layer, fails(Code::Unavailable)).await;
    assert_eq!(outcome, (Code::Unavailable, 1));
}

#[tokio::test]
async fn permanent_failures_and_refusing_pushbacks_are_final() {
    let unavailable = |millis| (pushes_back(Code::Unavailable, millis), Code::Unavailable);
    for wire in WIRES {
        for (first, code) in [
            (fails(Code::PermissionDenied), Code::PermissionDenied),
            (
                pushes_back(Code::PermissionDenied, "1"),
                Code::PermissionDenied,
            ),
            (fails(Code::ResourceExhausted), Code::ResourceExhausted),
            unavailable("-1"),
            unavailable("soon"),
            unavailable(""),
            unavailable("2147483647"),
            unavailable("999999999999999999999999999999"),
        ] {
            assert_eq!(after(wire, &repeatable(), first).await, (code, 1));
        }
    }
}

#[tokio::test]
async fn a_pushback_does_not_repeat_an_undeclared_method() {
    for code in [Code::Unavailable, Code::ResourceExhausted] {
        let script = [pushes_back(code, "0"), answers("tea")];
        let (server, mut client) = Wire::Plain.scripted(&preset(), script).await;
        let report = tower_steady::ReportExt::report(&client.get_item(item("tea")).await);
        assert_eq!(server.request_count(), 1);
        assert!(report.may_have_been_processed());
    }
}

#[tokio::test]
async fn a_keyed_call_waits_for_its_running_attempt_beyond_the_retry_count() {
    let in_use = [
        pushes_back(Code::Aborted, "5"),
        Reply::status(409).header("retry-after-ms", "5"),
    ];
    for in_use in in_use {
        let script = std::iter::repeat_n(in_use, 8).chain([answers("tea")]);
        let layer = preset().idempotency_keys();
        let (server, mut client) = Wire::Plain.scripted(&layer, script).await;
        client.get_item(item("tea")).await.unwrap();
        assert_eq!(server.request_count(), 9);
    }
}

#[tokio::test]
async fn a_pushback_is_waited_out() {
    for (wire, code) in WIRES
        .into_iter()
        .zip([Code::Unavailable, Code::ResourceExhausted])
    {
        let script = [pushes_back(code, "500"), answers("tea")];
        let (server, mut client) = wire.scripted(&repeatable(), script).await;
        client.get_item(item("tea")).await.unwrap();
        assert!(server.gaps()[0] >= ms(500));
    }
}

#[tokio::test]
async fn a_pushback_adds_no_attempts() {
    for code in [Code::Unavailable, Code::ResourceExhausted] {
        let (server, mut client) = Wire::Plain
            .scripted(&repeatable(), [pushes_back(code, "0")])
            .await;
        let status = client.get_item(item("tea")).await.unwrap_err();
        assert_eq!((status.code(), status.message()), (code, "said the server"));
        assert_eq!(server.request_count(), 4);
    }
}

#[tokio::test]
async fn a_refused_stream_is_retried_transparently_for_any_method() {
    for wire in WIRES {
        let script = [Reply::refuse(), answers("ab")];
        let (server, mut client) = wire.scripted(&preset(), script).await;
        client
            .place_order(iter([item("a"), item("b")]))
            .await
            .unwrap();

        let retry = &server.requests()[1];
        assert_eq!(retry.header("grpc-previous-rpc-attempts"), None);
        assert_eq!(
            retry.body,
            [framed(&item("a")), framed(&item("b"))].concat()
        );
    }
}

#[tokio::test]
async fn a_call_that_could_not_connect_is_sent_once_the_server_is_up() {
    let (socket, address) = closed_port();
    let (failed, mut first_failure) = tokio::sync::mpsc::unbounded_channel();
    let retry = RetryLayer::new()
        .max_retries(8)
        .backoff(Backoff::constant(ms(200)))
        .classify_error(move |_, verdict| {
            _ = failed.send(());
            verdict
        });
    let mut client = ShopClient::new(retry.layer(Wire::Plain.channel(address)));
    let call = tokio::spawn(async move { client.place_order(iter([item("tea")])).await });

    first_failure.recv().await;
    drop(socket);
    let script = Upstream::new([answers("tea")]);
    let server = script.serve_on_port(address.port()).await.unwrap();
    call.await.unwrap().unwrap();
    assert_eq!(server.request_count(), 1);
    assert_eq!(server.requests()[0].body, framed(&item("tea")));
}

#[tokio::test]
async fn five_layers_repeat_a_call_under_one_key() {
    for wire in WIRES {
        let script = [
            Reply::lose_answer(),
            fails(Code::Unavailable),
            answers("tea"),
        ];
        let (server, mut client) = wire.scripted(&five!(), script).await;
        client.get_item(item("tea")).await.unwrap();

        let requests = server.requests();
        let key = requests[0].header("idempotency-key").unwrap();
        assert_eq!(requests.len(), 3);
        for seen in &requests {
            assert_eq!(seen.header("idempotency-key"), Some(key));
            assert_eq!(seen.body, framed(&item("tea")));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_call_is_hedged_only_if_its_method_is_named() {
    for (layer, answer) in [(repeatable(), "hedge"), (preset(), "first")] {
        let upstream = Upstream::new([answers("first").delay(ms(900)), answers("hedge")]);
        let layer = layer.hedge(HedgeLayer::after(ms(100)));
        let mut client = ShopClient::new(layer.layer(upstream.clone()));
        assert_eq!(
            client.get_item(item("tea")).await.unwrap().get_ref().name,
            answer
        );
        assert!(
            upstream
                .requests()
                .iter()
                .all(|seen| seen.body == framed(&item("tea")))
        );
    }
}

#[tokio::test]
async fn the_replay_cap_bounds_a_stream_but_not_a_single_message() {
    let layer = RetryLayer::new().repeatable().replay_cap(1024);
    let script = || [fails(Code::Unavailable), answers("tea")];
    let large = Item {
        picture: vec![7; 200_000].into(),
        ..item("tea")
    };

    let (server, mut client) = Wire::Plain.scripted(&layer, script()).await;
    client.get_item(large.clone()).await.unwrap();
    assert_eq!(server.requests()[1].body, framed(&large));

    let (server, mut client) = Wire::Plain.scripted(&layer, script()).await;
    let status = client
        .place_order(iter(vec![large.clone(); 3]))
        .await
        .unwrap_err();
    assert_eq!(status.report().stop_reason(), StopReason::BodyNotReplayable);
    assert_eq!(server.request_count(), 1);
    assert_eq!(server.requests()[0].body, framed(&large).repeat(3));
}
