//! The caller's `grpc-timeout` covers every attempt.

use std::time::Duration;

use tokio::net::TcpListener;
use tonic::Code;
use tower::Layer;
use tower_steady::testing::Reply;
use tower_steady::{CircuitState, Error, Phase, ReportExt, RetryLayer, StopReason};

use crate::script::{
    advertised, answers, breaker, drain, fails, preset, pushes_back, repeatable, sends, within,
};
use crate::shop::{Item, ShopClient, item};
use crate::stacks::five;
use crate::support::{ms, secs};
use crate::wire::{WIRES, Wire};

#[tokio::test]
async fn each_attempt_advertises_what_is_left() {
    macro_rules! check {
        ($wire:expr, $layer:expr) => {
            let script = [fails(Code::Unavailable).delay(ms(600)), answers("tea")];
            let (server, mut client) = $wire.scripted(&$layer, script).await;
            client
                .get_item(within(secs(60), item("tea")))
                .await
                .unwrap();
            let left = Vec::from_iter(server.requests().iter().map(advertised));
            assert!(
                left[0] <= secs(60) && left[1] <= secs(60) - ms(600),
                "{left:?}"
            );
            assert!(left[1] > secs(30), "{left:?}");
        };
    }
    check!(Wire::Tls, repeatable());
    check!(Wire::Plain, five!());
}

#[tokio::test]
async fn a_thirty_day_deadline_fits_eight_digits() {
    let month = secs(30 * 24 * 3600);
    for wire in WIRES {
        let script = [fails(Code::Unavailable), answers("tea")];
        let (server, mut client) = wire.scripted(&repeatable(), script).await;
        client.get_item(within(month, item("tea"))).await.unwrap();
        assert!((month - secs(60)..month).contains(&advertised(&server.requests()[1])));
    }
}

#[tokio::test]
async fn the_layers_deadline_is_advertised_unless_the_callers_is_earlier() {
    let layer = preset().deadline(secs(100));
    let (server, mut client) = Wire::Plain.scripted(&layer, [answers("tea")]).await;
    client.get_item(item("tea")).await.unwrap();
    client
        .get_item(within(secs(500), item("tea")))
        .await
        .unwrap();
    client
        .get_item(within(secs(50), item("tea")))
        .await
        .unwrap();
    for (seen, most) in server.requests().iter().zip([100, 100, 50]) {
        assert!((secs(most - 30)..=secs(most)).contains(&advertised(seen)));
    }
}

#[tokio::test]
async fn nothing_is_sent_after_the_deadline() {
    for wire in WIRES {
        let script = [pushes_back(Code::Unavailable, "60000")];
        let (server, mut client) = wire.scripted(&repeatable(), script).await;
        let status = client
            .get_item(within(Duration::ZERO, item("tea")))
            .await
            .unwrap_err();
        assert_eq!(
            (status.code(), server.request_count()),
            (Code::DeadlineExceeded, 0)
        );

        let status = client
            .get_item(within(secs(30), item("tea")))
            .await
            .unwrap_err();
        assert_eq!(
            (status.code(), server.request_count()),
            (Code::Unavailable, 1)
        );
        assert_eq!(status.report().stop_reason(), StopReason::Deadline);
    }
}

/// `Channel` keeps a timer for the same header, and alone it would say CANCELLED.
#[tokio::test]
async fn a_silent_server_is_deadline_exceeded_whichever_timer_fires_first() {
    macro_rules! check {
        ($layer:expr) => {
            for wire in WIRES {
                let (_server, mut client) = wire.scripted(&$layer, [Reply::hang()]).await;
                for millis in 20..26 {
                    let status = client
                        .get_item(within(ms(millis), item("tea")))
                        .await
                        .unwrap_err();
                    assert_eq!(status.code(), Code::DeadlineExceeded, "{status}");
                    assert_eq!(Error::find(&status).unwrap().phase(), Some(Phase::Deadline));
                }
            }
        };
    }
    check!(repeatable());
    check!(five!());
    check!(RetryLayer::new());
}

#[tokio::test]
async fn the_deadline_covers_the_response_stream() {
    for wire in WIRES {
        let (_server, mut client) = wire.scripted(&preset(), [sends(&["a"]).then_stall()]).await;
        let response = client.list_items(within(secs(2), item("all"))).await;
        let (names, error) = drain(response.unwrap()).await;
        assert_eq!(names, ["a"]);
        assert_eq!(error.unwrap().code(), Code::DeadlineExceeded);
    }
}

/// Servers end an overdue call in all these ways, and can do so before our own timer is noticed.
#[tokio::test(start_paused = true)]
async fn a_server_that_enforces_the_deadline_is_read_as_the_deadline() {
    let limit = ms(5);
    let ends_late = |code: &str| sends(&["a"]).pause(limit).trailer("grpc-status", code);
    for reply in [
        fails(Code::Cancelled).delay(limit),
        fails(Code::DeadlineExceeded).delay(limit),
        Reply::reset().delay(limit),
        ends_late("1"),
        ends_late("4"),
        sends(&["a"]).pause(limit).then_cut_off(),
    ] {
        let layer = preset().circuit_breaker(breaker(1));
        let upstream = tower_steady::testing::Upstream::new([reply.clone()]);
        let mut client = ShopClient::new(layer.layer(upstream));
        let status = client
            .get_item(within(limit, item("tea")))
            .await
            .unwrap_err();
        assert_eq!(status.code(), Code::DeadlineExceeded, "{reply:?}: {status}");
        // One impatient caller must not cut the others off.
        assert_eq!(layer.circuits().state(), CircuitState::Closed, "{reply:?}");
    }
}

#[tokio::test]
async fn a_large_message_that_the_server_never_reads_has_an_attempt_clock() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let channel = Wire::Plain.channel(listener.local_addr().unwrap());
    let mut client = ShopClient::new(preset().attempt_timeout(ms(100)).layer(channel));
    let large = Item {
        picture: vec![0; 1 << 20].into(),
        ..item("tea")
    };
    let status = client.get_item(large).await.unwrap_err();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    assert_eq!(Error::find(&status).unwrap().phase(), Some(Phase::Attempt));
}
