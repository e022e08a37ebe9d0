//! The test kit does what its scripts say, in memory and on the wire.

use std::{error::Error, io};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request};
use http_body_util::{BodyExt, Full};
use tokio::time::{Instant, timeout};
use tower::{Layer, ServiceExt};
use tower_steady::testing::{FaultLayer, Reply, Upstream};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn the_script_plays_in_order_and_its_last_reply_repeats() {
    let upstream = Upstream::new([Reply::status(503).delay(secs(2)), Reply::ok()]);
    for status in [503, 200, 200] {
        assert_eq!(
            upstream.clone().oneshot(get(URL)).await.unwrap().status(),
            status
        );
    }
    assert_eq!(upstream.gaps(), [secs(2), secs(0)]);
    assert_eq!(upstream.processed_count(), 2);

    upstream.set_script([404]);
    assert_eq!(upstream.oneshot(get(URL)).await.unwrap().status(), 404);
}

#[tokio::test]
async fn requests_are_recorded_whole_and_can_shape_the_reply() {
    let upstream = Upstream::from_fn(|request| Reply::ok().body(request.body.clone()));
    let trailers = HeaderMap::from_iter([("sum".parse().unwrap(), HeaderValue::from(7))]);
    let body = Full::<Bytes>::from("hello").with_trailers(std::future::ready(Some(Ok(trailers))));
    let request = Request::put(URL).header("tag", "a").body(body).unwrap();

    assert_eq!(
        text(upstream.clone().oneshot(request).await.unwrap()).await,
        "hello"
    );
    let seen = &upstream.requests()[0];
    assert_eq!(
        (seen.method.as_str(), seen.header("tag")),
        ("PUT", Some("a"))
    );
    assert_eq!(seen.uri, URL);
    assert_eq!(seen.trailers["sum"], "7");
    assert!(seen.processed);
}

#[tokio::test]
async fn counts_only_keeps_no_requests() {
    let upstream = Upstream::new([200]).counts_only();
    upstream.clone().oneshot(get(URL)).await.unwrap();
    assert_eq!(
        (upstream.request_count(), upstream.requests().len()),
        (1, 0)
    );
}

#[tokio::test]
async fn faults_in_memory_say_whether_the_request_was_sent() {
    for (reply, kind, processed) in [
        (Reply::refuse(), io::ErrorKind::ConnectionRefused, 0),
        (Reply::reset(), io::ErrorKind::ConnectionReset, 0),
        (Reply::lose_answer(), io::ErrorKind::ConnectionReset, 1),
    ] {
        let upstream = Upstream::new([reply]);
        assert_eq!(
            upstream.clone().oneshot(get(URL)).await.unwrap_err().kind(),
            kind
        );
        assert_eq!(upstream.processed_count(), processed);
    }
}

#[tokio::test(start_paused = true)]
async fn bodies_keep_their_timing_and_silence_lasts() {
    let reply = Reply::ok().pause(secs(3)).body("one").then_stall();
    let upstream = Upstream::new([reply, Reply::hang()]);
    let start = Instant::now();

    let mut body = upstream
        .clone()
        .oneshot(get(URL))
        .await
        .unwrap()
        .into_body();
    assert_eq!(
        body.frame().await.unwrap().unwrap().into_data().unwrap(),
        "one"
    );
    assert_eq!(start.elapsed(), secs(3));
    assert!(timeout(secs(3600), body.frame()).await.is_err());
    assert!(
        timeout(secs(3600), upstream.oneshot(get(URL)))
            .await
            .is_err()
    );
}

#[tokio::test]
async fn the_server_sends_headers_chunks_and_trailers() {
    for client in clients() {
        let reply = Reply::status(201)
            .header("tag", "a")
            .body("one")
            .pause(ms(5))
            .body("two");
        let server = Upstream::new([reply.trailer("sum", "7")])
            .serve()
            .await
            .unwrap();
        let mut request = post(server.url("/orders"), "order");
        request
            .headers_mut()
            .insert("te", HeaderValue::from_static("trailers"));

        let (head, body) = client.request(request).await.unwrap().into_parts();
        let body = body.collect().await.unwrap();
        assert_eq!(head.status, 201);
        assert_eq!(head.headers["tag"], "a");
        assert_eq!(body.trailers().unwrap()["sum"], "7");
        assert_eq!(body.to_bytes(), "onetwo");
        assert_eq!(server.requests()[0].body, "order");
    }
}

#[tokio::test]
async fn the_server_breaks_connections_and_carries_on() {
    for fault in [Reply::refuse(), Reply::reset(), Reply::lose_answer()] {
        for client in clients() {
            let server = Upstream::new([fault.clone(), Reply::ok()])
                .serve()
                .await
                .unwrap();
            assert!(client.request(get(server.url("/"))).await.is_err());
            assert_eq!(
                client.request(get(server.url("/"))).await.unwrap().status(),
                200
            );
        }
    }
}

#[tokio::test]
async fn the_server_refuses_http2_streams() {
    let server = Upstream::new([Reply::refuse()]).serve().await.unwrap();
    let error = http2_client()
        .request(get(server.url("/")))
        .await
        .unwrap_err();
    let cause = error
        .source()
        .unwrap()
        .source()
        .unwrap()
        .downcast_ref::<h2::Error>();
    assert_eq!(cause.unwrap().reason(), Some(h2::Reason::REFUSED_STREAM));
}

#[tokio::test]
async fn the_server_breaks_a_body_after_its_first_chunks() {
    let start = Reply::ok().body("start");
    for reply in [start.clone().then_cut_off(), start.then_malformed()] {
        for client in clients() {
            let server = Upstream::new([reply.clone()]).serve().await.unwrap();
            let mut body = client
                .request(get(server.url("/")))
                .await
                .unwrap()
                .into_body();
            assert_eq!(
                body.frame().await.unwrap().unwrap().into_data().unwrap(),
                "start"
            );
            assert!(body.frame().await.unwrap().is_err());
        }
    }
}

#[tokio::test]
async fn a_stopped_server_refuses_connections_and_can_come_back() {
    let upstream = Upstream::new([200]);
    let server = upstream.serve().await.unwrap();
    let (url, port) = (server.url("/"), server.address().port());

    server.stop().await;
    assert!(
        http1_client()
            .request(get(&url))
            .await
            .unwrap_err()
            .is_connect()
    );
    let _server = upstream.serve_on_port(port).await.unwrap();
    assert_eq!(
        http1_client().request(get(&url)).await.unwrap().status(),
        200
    );
}

#[tokio::test]
async fn dropping_the_server_ends_its_connections() {
    for client in clients() {
        let server = Upstream::new([Reply::ok().then_stall()])
            .serve()
            .await
            .unwrap();
        let response = client.request(get(server.url("/"))).await.unwrap();
        drop(server);
        assert!(response.into_body().collect().await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn injected_faults_follow_their_shares_and_their_seed() {
    async fn run(seed: u64) -> Vec<Option<u16>> {
        let upstream = Upstream::new([200]);
        let service = FaultLayer::seeded(seed)
            .inject(0.2, 503)
            .inject(0.1, Reply::lose_answer())
            .latency(0.5, secs(1))
            .layer(upstream.clone());
        let start = Instant::now();
        let mut outcomes = Vec::new();
        for _ in 0..1000 {
            let result = service.clone().oneshot(get(URL)).await;
            outcomes.push(result.ok().map(|response| response.status().as_u16()));
        }

        let count = |outcome| outcomes.iter().filter(|seen| **seen == outcome).count();
        assert!((150..250).contains(&count(Some(503))));
        assert!((60..140).contains(&count(None)));
        assert!((secs(440)..secs(560)).contains(&start.elapsed()));
        assert_eq!(upstream.processed_count(), count(Some(200)) + count(None));
        outcomes
    }
    assert_eq!(run(1).await, run(1).await);
    assert_ne!(run(1).await, run(2).await);
}

#[test]
#[should_panic(expected = "`inject` takes shares from 0 to 1")]
fn shares_above_the_whole_are_refused() {
    _ = FaultLayer::seeded(1).inject(0.6, 500).inject(0.6, 503);
}
