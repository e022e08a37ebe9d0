//! What a call's status says about the server's health.

use tonic::Code;
use tower::Layer;
use tower_steady::testing::Reply;
use tower_steady::{CircuitState, ErrorKind, RetryLayer};

use crate::script::{answers, breaker, drain, ends, fails, preset, sends};
use crate::shop::{ShopClient, item};
use crate::stacks::five;
use crate::support::net::closed_port;
use crate::support::{ms, secs};
use crate::wire::{WIRES, Wire};

#[tokio::test]
async fn a_failure_counts_once_wherever_in_the_call_it_shows() {
    for wire in WIRES {
        for reply in [
            fails(Code::Unavailable),
            ends(&[], Code::Unavailable),
            ends(&["a"], Code::Unavailable),
            ends(&["a"], Code::Internal),
            sends(&["a"]).then_cut_off(),
            sends(&["a"]),
            sends(&[]),
        ] {
            let layer = preset().circuit_breaker(breaker(3));
            let (server, mut client) = wire.scripted(&layer, [reply.clone()]).await;
            for _ in 0..6 {
                client.get_item(item("tea")).await.unwrap_err();
            }
            assert_eq!(server.request_count(), 3, "{reply:?}");
            assert_eq!(layer.circuits().state(), CircuitState::Open);
        }
    }
}

#[tokio::test]
async fn trailers_reach_a_breaker_among_five_layers() {
    let layers = five!(RetryLayer::new(), breaker(3), secs(30));
    let (server, mut client) = Wire::Tls
        .scripted(&layers, [ends(&["a"], Code::Unavailable)])
        .await;
    for _ in 0..3 {
        drain(client.list_items(item("all")).await.unwrap()).await;
    }
    client.list_items(item("all")).await.unwrap_err();
    assert_eq!(server.request_count(), 3);
}

#[tokio::test]
async fn application_codes_leave_the_circuit_closed() {
    use Code::*;
    let codes = [
        NotFound,
        InvalidArgument,
        Unauthenticated,
        ResourceExhausted,
        Cancelled,
    ];
    for wire in WIRES {
        for reply in codes
            .into_iter()
            .flat_map(|code| [fails(code), ends(&[], code)])
        {
            let (server, mut client) = wire.scripted(&breaker(2), [reply]).await;
            for _ in 0..50 {
                client.get_item(item("tea")).await.unwrap_err();
            }
            assert_eq!(server.request_count(), 50);
        }
    }
}

#[tokio::test]
async fn calls_and_streams_that_the_caller_drops_leave_the_circuit_closed() {
    for wire in WIRES {
        let layer = breaker(1);
        let (server, mut client) = wire.scripted(&layer, [sends(&["a"]).then_stall()]).await;
        drop(client.list_items(item("all")).await.unwrap());
        server.set_script([Reply::hang()]);
        let call = tokio::time::timeout(ms(50), client.get_item(item("tea")));
        call.await.unwrap_err();
        assert_eq!(layer.handle().state(), CircuitState::Closed);
    }
}

#[tokio::test]
async fn a_probe_stream_that_lasts_the_probe_timeout_closes_the_circuit() {
    for wire in WIRES {
        let script = [
            fails(Code::Unavailable),
            sends(&["a"]).then_stall(),
            answers("tea"),
        ];
        let layer = breaker(1).open_for(ms(20)).probe_timeout(ms(50));
        let (_server, mut client) = wire.scripted(&layer, script).await;
        client.get_item(item("tea")).await.unwrap_err();
        assert_ne!(layer.handle().state(), CircuitState::Closed);
        tokio::time::sleep(ms(100)).await;
        let _watching = client.list_items(item("all")).await.unwrap();
        tokio::time::sleep(ms(100)).await;
        // Checked before the next call, which could close the circuit as a probe of its own.
        assert_eq!(layer.handle().state(), CircuitState::Closed);
        client.get_item(item("tea")).await.unwrap();
    }
}

#[tokio::test]
async fn one_layer_on_two_channels_keeps_their_outages_apart() {
    macro_rules! check {
        ($layer:expr) => {
            let (layer, (_held, address)) = ($layer, closed_port());
            let mut down = ShopClient::new(layer.layer(Wire::Plain.channel(address)));
            let script = [fails(Code::Unavailable), answers("tea")];
            let (_server, mut up) = Wire::Plain.scripted(&layer, script).await;

            down.get_item(item("tea")).await.unwrap_err();
            let refused = down.clone().get_item(item("tea")).await.unwrap_err();
            let error = tower_steady::Error::find(&refused).unwrap();
            assert_eq!(error.kind(), ErrorKind::CircuitOpen);
            up.get_item(item("tea")).await.unwrap();
        };
    }
    check!(preset().repeatable().circuit_breaker(breaker(2)));
    check!(five!(RetryLayer::new(), breaker(2), secs(30)));
}
