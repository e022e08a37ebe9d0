//! The replay buffers of streamed uploads.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use http::{Request, Response};
use tokio::{task::JoinSet, time::sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_steady::{Body, RetryLayer};

use crate::{
    CHUNK, CROWD, CROWD_ITSELF, MIB, length, peak_of, streamed,
    support::{URL, secs},
};

/// Uploads `len` bytes to a server that answers 503 after 10 s, then 200. Returns the attempts.
async fn upload(retry: RetryLayer, len: usize) -> usize {
    let attempts = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&attempts);
    let server = service_fn(move |request: Request<Body>| {
        let status = [503, 200][counter.fetch_add(1, Relaxed)];
        async move {
            assert_eq!(length(request.into_body()).await, len);
            sleep(secs(10)).await;
            let response = Response::builder().status(status).body(String::new());
            Ok::<_, Infallible>(response.unwrap())
        }
    });
    let request = Request::put(URL).body(streamed(len)).unwrap();
    retry.layer(server).oneshot(request).await.unwrap();
    attempts.load(Relaxed)
}

#[test]
fn a_crowd_of_uploads_stays_within_the_total_and_each_is_sent_whole() {
    let peak = peak_of(async {
        let crowd: JoinSet<_> = (0..CROWD).map(|_| upload(RetryLayer::new(), MIB)).collect();
        sleep(secs(2)).await;
        let small = upload(RetryLayer::new(), 2 * CHUNK).await;
        assert_eq!(small, 2, "a small upload is retried meanwhile");

        let attempts = crowd.join_all().await;
        let retried = attempts.iter().filter(|&&attempts| attempts == 2).count();
        assert!((200..256).contains(&retried), "{retried} were retried");
        let later = upload(RetryLayer::new(), 3 * MIB).await;
        assert_eq!(later, 2, "the room has been given back");
    });
    assert!(peak <= 256 * MIB + CROWD_ITSELF);
}

#[test]
fn a_cap_above_the_total_still_holds() {
    peak_of(async {
        let retry = RetryLayer::new().replay_cap(300 * MIB);
        assert_eq!(upload(retry, 300 * MIB).await, 2);
    });
}
