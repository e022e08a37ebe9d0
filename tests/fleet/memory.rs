//! What requests get when others have used up `max_buffered`. `tests/memory` measures the totals.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
};

use axum::{body::Body, extract::Request};
use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use http_body::{Frame, SizeHint};
use tokio::time::sleep;

use crate::{
    shop::*,
    support::{secs, text},
};

const MB: usize = 1_000_000;

fn megabyte() -> Bytes {
    Bytes::from(vec![b'x'; MB])
}

/// A body of known length that comes in many chunks, and lets others in between.
struct Upload(Bytes, bool);

impl http_body::Body for Upload {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.1 = !self.1;
        if self.1 {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready((!self.0.is_empty()).then(|| Ok(Frame::data(self.0.split_to(MB / 100)))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.len() as u64)
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_uploads_waits_for_room() {
    let shop = Shop::new(
        layer().max_buffered(16 * MB),
        async |_, request: Request| {
            sleep(secs(1)).await;
            drop(request);
        },
    );
    let keys: Vec<_> = (0..21).map(|key| key.to_string()).collect();
    let uploads =
        (keys.iter()).map(|key| shop.send(keyed(key), Body::new(Upload(megabyte(), false))));
    for response in join_all(uploads).await {
        assert_eq!(response.status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn uploads_that_hold_all_the_room_turn_away_only_large_requests() {
    let shop = Shop::counting(layer().max_buffered(16 * MB));
    let stalled = (0..7).map(|key| {
        let shop = shop.clone();
        let body = stream::iter([Ok::<_, Infallible>(megabyte())]).chain(stream::pending());
        tokio::spawn(async move {
            shop.send(keyed(&key.to_string()), Body::from_stream(body))
                .await
        })
    });
    let stalled: Vec<_> = stalled.collect();
    sleep(secs(1)).await;

    assert_eq!(text(shop.charge("small").await).await, "charge 1");
    let refusal = shop.send(keyed("large"), megabyte()).await;
    assert_eq!(refusal.headers()["retry-after"], "1");
    assert_eq!(problem(refusal).await, OVERLOADED);

    stalled[0].abort();
    let response = shop.send(keyed("large"), megabyte()).await;
    assert_eq!(text(response).await, "charge 2");
}

#[tokio::test]
async fn bodies_within_their_own_limits_fit_however_small_the_total() {
    let layer = layer()
        .max_buffered(1)
        .max_request_body(MB)
        .max_response_body(MB);
    let shop = Shop::new(layer, async |_, request: Request| {
        Body::from_stream(request.into_body().into_data_stream())
    });
    assert_eq!(
        text(shop.send(keyed("k"), megabyte()).await).await.len(),
        MB
    );
    assert!(is_replay(&shop.send(keyed("k"), megabyte()).await));
}
