//! Large, streamed and broken bodies, in both directions.

use axum::body::Body;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};

use crate::{
    shop::*,
    support::{secs, text},
};

/// A chunk a second. "break" is an error and "panic" a panic.
fn streamed(chunks: &'static [&'static str]) -> Body {
    Body::from_stream(stream::iter(chunks).then(|&chunk| async move {
        sleep(secs(1)).await;
        match chunk {
            "break" => Err("broken"),
            "panic" => panic!("the body's own panic"),
            _ => Ok(chunk),
        }
    }))
}

#[tokio::test(start_paused = true)]
async fn a_request_body_that_is_too_large_or_broken_does_not_use_up_the_key() {
    let shop = Shop::new(layer().max_request_body(4), async |_, request| {
        request.into_body()
    });
    for (body, refusal) in [
        (Body::from("12345"), "413 request_too_large"),
        (streamed(&["123", "45"]), "413 request_too_large"),
        (streamed(&["12", "break"]), "400 request_incomplete"),
    ] {
        assert_eq!(problem(shop.send(keyed("k"), body).await).await, refusal);
    }
    assert_eq!(
        text(shop.send(keyed("k"), streamed(&["1", "234"])).await).await,
        "1234"
    );
    assert!(is_replay(&shop.send(keyed("k"), "1234").await));
    assert_eq!(shop.runs(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_answer_too_large_to_keep_reaches_the_first_caller_only() {
    let bodies: [fn() -> Body; 2] = [|| "123456".into(), || streamed(&["12", "345", "6"])];
    for body in bodies {
        for (limit, status) in [(4, 500), (5, 500), (6, 200)] {
            let shop = Shop::new(layer().max_response_body(limit), move |_, _| async move {
                body()
            });
            assert_eq!(text(shop.charge("k").await).await, "123456");
            assert_eq!(
                (shop.charge("k").await.status().as_u16(), shop.runs()),
                (status, 1)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_not_held_up_and_is_recorded_after_its_reader_leaves() {
    let shop = Shop::new(layer(), async |_, _| streamed(&["a", "b", "c"]));
    let start = Instant::now();
    let mut body = shop.charge("k").await.into_body();
    assert_eq!(
        body.frame().await.unwrap().unwrap().into_data().unwrap(),
        "a"
    );
    assert_eq!(start.elapsed(), secs(1));
    drop(body);

    assert_eq!(problem(shop.charge("k").await).await, RUNNING);
    sleep(secs(3)).await;
    assert_eq!(text(shop.charge("k").await).await, "abc");
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_fails_is_never_passed_off_as_complete() {
    for chunks in [&["a", "break"], &["a", "panic"]] {
        let shop = Shop::new(layer(), move |_, _| async move { streamed(chunks) });
        assert!(shop.charge("k").await.into_body().collect().await.is_err());
        assert_eq!(problem(shop.charge("k").await).await, UNKNOWN);
    }
}
