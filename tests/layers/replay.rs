//! A retry is the same request.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Request;
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_steady::{
    Body, ErrorKind, ResilienceLayer,
    StopReason::*,
    testing::{Reply, Upstream},
};

use crate::fixtures::*;

const MIB: usize = 1024 * 1024;

fn three_chunks() -> Reply {
    Reply::ok()
        .body("one ")
        .pause(ms(5))
        .body("two ")
        .pause(ms(5))
        .body("three")
}

#[tokio::test]
async fn both_attempts_carry_the_same_head_bytes_and_length() {
    for client in clients() {
        let server = Upstream::new([503, 200]).serve().await.unwrap();
        let payload: Bytes = (0..1024).map(|byte| byte as u8).collect();
        let request = Request::put(server.url("/file?v=1"))
            .header("tag", "a")
            .header("tag", "b");
        let request = request.body(Full::new(payload.clone())).unwrap();
        assert_eq!(status(&quick_retry().layer(client), request).await, 200);

        let [first, second] = &server.requests()[..] else {
            panic!("two requests expected")
        };
        assert_eq!((&first.body, &second.body), (&payload, &payload));
        assert_eq!(
            (&first.method, &first.uri, &first.headers),
            (&second.method, &second.uri, &second.headers)
        );
        assert_eq!(second.header("content-length"), Some("1024"));
    }
}

#[tokio::test]
async fn a_stream_is_replayed_with_its_trailers() {
    for client in clients() {
        let server = Upstream::new([503, 200]).serve().await.unwrap();
        let request = upload(server.url("/"), three_chunks().trailer("sum", "7")).await;
        let request = with_header(request, "trailer", "sum");
        assert_eq!(status(&quick_retry().layer(client), request).await, 200);
        assert_eq!(server.request_count(), 2);
        for seen in server.requests() {
            assert_eq!(seen.body, "one two three");
            assert_eq!(seen.trailers["sum"], "7");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn boxed_and_string_bodies_keep_their_type_and_are_replayed() {
    let upstream = Upstream::from_fn(|_| Reply::status(503));
    let client = quick_retry().max_retries(1).layer(upstream.clone());
    let stream = || upload(URL, three_chunks());

    status(&client, stream().await.map(BodyExt::boxed)).await;
    status(&client, stream().await.map(BodyExt::boxed_unsync)).await;
    status(&client, stream().await.map(|_| "one two three".to_owned())).await;
    let bodies: Vec<_> = upstream
        .requests()
        .into_iter()
        .map(|seen| seen.body)
        .collect();
    assert_eq!(bodies, ["one two three"; 6]);
}

#[tokio::test(start_paused = true)]
async fn a_body_in_memory_is_replayed_past_the_cap_without_a_copy() {
    let payload = Bytes::from(vec![7; 8 * MIB]);
    let address = payload.as_ptr() as usize;
    let upstream = Upstream::new([503, 200]);
    let inner = service_fn(move |request: Request<Full<Bytes>>| {
        assert_eq!(
            request.body().clone().into_inner().unwrap().as_ptr() as usize,
            address
        );
        call(&upstream, request)
    });
    let request = Request::put(URL).body(Full::new(payload)).unwrap();
    assert_eq!(
        ending(&call(&quick_retry().layer(inner), request).await),
        (2, Succeeded)
    );
}

#[tokio::test]
async fn a_stream_past_the_cap_is_sent_once_and_whole() {
    for (answer, expected) in [(200, (1, Succeeded)), (503, (1, BodyNotReplayable))] {
        let server = Upstream::new([answer]).serve().await.unwrap();
        let body = (0..5).fold(Reply::ok(), |body, fill| body.body(vec![fill; MIB]));
        let client = ResilienceLayer::new().layer(http1_client());

        let response = call(&client, upload(server.url("/"), body).await)
            .await
            .unwrap();
        assert_eq!(
            (response.status().as_u16(), ending(&response)),
            (answer, expected)
        );
        let sent: Vec<u8> = (0..5).flat_map(|fill| vec![fill; MIB]).collect();
        assert!(server.requests()[0].body == sent);
    }
}

#[tokio::test(start_paused = true)]
async fn no_more_of_a_stream_is_held_than_the_cap() {
    /// Each live chunk holds one count of the `Arc`.
    struct Chunk(Arc<[u8; 1024]>);
    impl AsRef<[u8]> for Chunk {
        fn as_ref(&self) -> &[u8] {
            &*self.0
        }
    }
    let block = Arc::new([0; 1024]);
    let live = Arc::downgrade(&block);
    let chunks = stream::repeat_with(move || Bytes::from_owner(Chunk(block.clone()))).take(1000);
    let body = StreamBody::new(chunks.map(move |chunk| {
        assert!(live.strong_count() <= 20);
        Ok::<_, BoxError>(Frame::data(chunk))
    }));

    let upstream = Upstream::new([503]);
    let client = quick_retry().replay_cap(16 * 1024).layer(upstream.clone());
    let response = call(&client, Request::put(URL).body(Body::new(body)).unwrap()).await;
    assert_eq!(ending(&response), (1, BodyNotReplayable));
    assert_eq!(upstream.requests()[0].body.len(), 1000 * 1024);
}

#[tokio::test]
async fn a_late_first_chunk_is_sent_once_after_a_refused_stream() {
    let server = Upstream::new([Reply::refuse(), Reply::ok()])
        .serve()
        .await
        .unwrap();
    let request = upload(
        server.url("/"),
        Reply::ok().pause(ms(500)).body("first ").body("second"),
    )
    .await;
    assert_eq!(
        status(&quick_retry().layer(http2_client()), request).await,
        200
    );
    assert_eq!(server.requests()[1].body, "first second");
}

#[tokio::test(start_paused = true)]
async fn each_byte_is_sent_once_however_far_the_failed_attempt_read() {
    for chunks_read in 0..=4 {
        let upstream = Upstream::new([Reply::reset(), Reply::ok()]);
        let seen = upstream.clone();
        let inner = service_fn(move |mut request: Request<Body>| {
            let upstream = upstream.clone();
            async move {
                if upstream.request_count() == 0 {
                    for _ in 0..chunks_read {
                        request.frame().await;
                    }
                    request = request.map(|_| Body::empty());
                }
                upstream.oneshot(request).await
            }
        });
        assert_eq!(
            status(
                &quick_retry().layer(inner),
                upload(URL, three_chunks()).await
            )
            .await,
            200
        );
        assert_eq!(seen.requests()[1].body, "one two three");
    }
}

#[tokio::test]
async fn a_response_that_overtakes_the_upload_leads_to_a_whole_retry() {
    let early = Reply::status(503).early();
    for first in [early.clone(), early.then_stall()] {
        for client in clients() {
            let server = Upstream::new([first.clone(), Reply::ok()])
                .serve()
                .await
                .unwrap();
            let request = upload(server.url("/"), trickle(8, ms(50))).await;
            assert_eq!(status(&quick_retry().layer(client), request).await, 200);
            assert_eq!(server.requests().last().unwrap().body, "........");
        }
    }
}

#[tokio::test]
async fn a_body_whose_source_failed_is_not_retried_or_held_against_the_upstream() {
    for client in clients() {
        let server = Upstream::new([200]).serve().await.unwrap();
        let layer = ResilienceLayer::new();
        let request = upload(server.url("/"), three_chunks().then_cut_off()).await;
        let error = call(&layer.layer(client), request).await.unwrap_err();
        assert_eq!((error.kind(), error.attempts()), (ErrorKind::Request, 1));
        assert_eq!(server.processed_count(), 0);
        assert_eq!(layer.circuits().counts().failures, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn each_attempt_is_signed_afresh_from_the_untouched_request() {
    let mut nonces = HashSet::new();
    let upstream = Upstream::from_fn(move |request| {
        assert_eq!(request.headers.get_all("nonce").iter().count(), 1);
        match (
            nonces.insert(request.headers["nonce"].clone()),
            nonces.len(),
        ) {
            (false, _) => Reply::status(401),
            (true, 1) => Reply::status(503),
            (true, _) => Reply::ok(),
        }
    });
    let next_nonce = Arc::new(AtomicUsize::new(0));
    let client = ServiceBuilder::new()
        .layer(quick_retry())
        .map_request(move |mut request: Request<Full<Bytes>>| {
            assert_eq!(request.extensions().get(), Some(&"the caller's extension"));
            request
                .headers_mut()
                .append("nonce", next_nonce.fetch_add(1, Relaxed).into());
            request
        })
        .service(upstream);
    assert_eq!(
        status(&client, with(get(URL), "the caller's extension")).await,
        200
    );
}
