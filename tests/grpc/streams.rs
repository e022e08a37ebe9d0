//! Streams pass through as they are, and are never restarted once they have begun.

use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Code;
use tower::{Layer, ServiceExt};
use tower_steady::testing::Upstream;

use crate::script::{answers, drain, ends, fails, framed, repeatable, sends};
use crate::shop::{ShopClient, item};
use crate::stacks::five;
use crate::support::{ms, secs};
use crate::wire::{WIRES, Wire};

#[tokio::test]
async fn a_stream_that_has_delivered_messages_is_not_restarted() {
    for wire in WIRES {
        let script = [ends(&["a", "b"], Code::Unavailable), answers("again")];
        let (server, mut client) = wire.scripted(&repeatable(), script).await;
        let (names, error) = drain(client.list_items(item("all")).await.unwrap()).await;
        assert_eq!(names, ["a", "b"]);
        assert_eq!(error.unwrap().code(), Code::Unavailable);
        assert_eq!(server.request_count(), 1);
    }
}

#[tokio::test]
async fn a_bidirectional_call_gets_each_answer_before_it_sends_the_next_message() {
    macro_rules! check {
        ($layer:expr) => {
            for wire in WIRES {
                let mut client = ShopClient::new($layer.layer(wire.echo().await));
                let (offers, outgoing) = mpsc::channel(1);
                let response = client.haggle(ReceiverStream::new(outgoing)).await;
                let mut answers = response.unwrap().into_inner();
                for name in ["10", "12", "11"] {
                    offers.send(item(name)).await.unwrap();
                    assert_eq!(answers.message().await.unwrap(), Some(item(name)));
                }
                drop(offers);
                assert_eq!(answers.message().await.unwrap(), None);
            }
        };
    }
    check!(repeatable());
    check!(five!());
}

#[tokio::test]
async fn an_open_request_stream_is_replayed_and_then_continued() {
    macro_rules! check {
        ($layer:expr) => {
            for wire in WIRES {
                let script = [
                    fails(Code::Unavailable).early().delay(ms(50)),
                    answers("ab"),
                ];
                let (server, mut client) = wire.scripted(&$layer, script).await;
                let (items, outgoing) = mpsc::channel(1);
                items.send(item("a")).await.unwrap();
                let outgoing = ReceiverStream::new(outgoing);
                let call = tokio::spawn(async move { client.place_order(outgoing).await });
                while server.request_count() < 2 && !call.is_finished() {
                    tokio::time::sleep(ms(5)).await;
                }
                items.send(item("b")).await.unwrap();
                drop(items);
                call.await.unwrap().unwrap();
                let whole = [framed(&item("a")), framed(&item("b"))].concat();
                assert_eq!(server.requests()[1].body, whole);
            }
        };
    }
    check!(repeatable());
    check!(five!());
}

#[tokio::test]
async fn a_quiet_stream_is_left_alone() {
    let mut client = ShopClient::new(repeatable().layer(Wire::Plain.echo().await));
    let (offers, outgoing) = mpsc::channel(1);
    let response = client.haggle(ReceiverStream::new(outgoing)).await;
    let haggling = tokio::spawn(drain(response.unwrap()));
    let (items, outgoing) = mpsc::channel(1);
    let outgoing = ReceiverStream::new(outgoing);
    let ordering = tokio::spawn(async move { client.place_order(outgoing).await });
    // The second send returns only once the call is reading its stream.
    for name in ["a", "b"] {
        items.send(item(name)).await.unwrap();
    }

    tokio::time::pause();
    tokio::time::sleep(secs(3600)).await;
    tokio::time::resume();

    offers.send(item("late")).await.unwrap();
    drop((offers, items));
    assert_eq!(haggling.await.unwrap().0, ["late"]);
    assert_eq!(ordering.await.unwrap().unwrap().get_ref().name, "ab");
}

#[tokio::test]
async fn frames_arrive_unchanged_and_the_body_tells_the_truth_about_itself() {
    let message = framed(&item("tea"));
    for wire in WIRES {
        for pause in [ms(0), ms(50)] {
            let reply = sends(&["tea"]).pause(pause).trailer("grpc-status", "0");
            let server = Upstream::new([reply]).serve().await.unwrap();
            let request = http::Request::post("/shop.Shop/ListItems")
                .header("content-type", "application/grpc")
                .body(tonic::body::Body::empty());
            let stack = repeatable().layer(wire.reach(server.address()).await);
            let mut body = stack.oneshot(request.unwrap()).await.unwrap().into_body();

            let (hint, length) = (body.size_hint(), message.len() as u64);
            assert!((hint.lower()..=hint.upper().unwrap_or(u64::MAX)).contains(&length));
            assert!(!body.is_end_stream());
            let data = body.frame().await.unwrap().unwrap().into_data().unwrap();
            assert_eq!(data, message);
            assert!(!body.is_end_stream());
            let trailers = body
                .frame()
                .await
                .unwrap()
                .unwrap()
                .into_trailers()
                .unwrap();
            assert_eq!(trailers["grpc-status"], "0");
            assert!(body.frame().await.is_none());
        }
    }
}
