//! The deduplication layer and its default store.

use std::convert::Infallible;

use http::{Request, Response};
use tokio::{task::JoinSet, time::sleep};
use tower::{Layer, ServiceExt, service_fn, util::BoxCloneService};
use tower_steady::{Body, DeduplicationLayer, deduplication::MemoryStore};

use crate::{
    CROWD, CROWD_ITSELF, MIB, length, peak_of, streamed,
    support::{ms, secs},
};

type Server = BoxCloneService<Request<Body>, Response<Body>, Infallible>;

fn server<F>(store: MemoryStore, handler: fn(Request<Body>) -> F) -> Server
where
    F: Future<Output = Body> + Send + 'static,
{
    let handler =
        service_fn(move |request| async move { Ok(Response::new(handler(request).await)) });
    let layer = DeduplicationLayer::new(|_| Some("ann")).store(store);
    BoxCloneService::new(layer.layer(handler))
}

async fn send(server: Server, key: usize, body: Body) -> Response<Body> {
    let request = Request::post("/").header("idempotency-key", key);
    server.oneshot(request.body(body).unwrap()).await.unwrap()
}

/// Each caller gets its whole answer, and no repeat runs.
async fn answer_a_crowd(server: Server) {
    let call = |key| {
        let server = server.clone();
        async move { length(send(server, key, Body::empty()).await.into_body()).await }
    };
    let crowd: JoinSet<_> = (0..CROWD).map(call).collect();
    assert!(crowd.join_all().await.iter().all(|&len| len == MIB));

    let mut replays = 0;
    for key in 0..CROWD {
        let repeat = send(server.clone(), key, Body::empty()).await;
        let replayed = repeat.headers().contains_key("idempotent-replayed");
        assert_eq!(repeat.status(), if replayed { 200 } else { 500 });
        replays += usize::from(replayed);
    }
    println!("{replays} answers are kept");
    assert!(replays >= 100);
    sleep(ms(10)).await;
}

#[test]
fn a_crowd_of_large_answers_stays_within_the_store() {
    let peak = peak_of(answer_a_crowd(server(MemoryStore::new(), |_| async {
        // Every key is taken before the first answer comes.
        sleep(ms(rand::random_range(1000..3000))).await;
        Body::from(vec![b'x'; MIB])
    })));
    assert!(peak <= 256 * MIB + CROWD_ITSELF);
}

#[test]
fn a_crowd_of_streamed_answers_stays_within_the_store_and_half_of_max_buffered() {
    let server = server(MemoryStore::new(), |_| async { streamed(MIB) });
    assert!(peak_of(answer_a_crowd(server)) <= (256 + 128) * MIB + CROWD_ITSELF);
}

#[test]
fn a_crowd_of_uploads_stays_within_half_of_max_buffered() {
    let server = server(MemoryStore::new(), |request| async {
        sleep(secs(1)).await;
        assert_eq!(length(request.into_body()).await, MIB);
        Body::empty()
    });
    let peak = peak_of(async {
        let upload = |key| send(server.clone(), key, streamed(MIB));
        let crowd: JoinSet<_> = (0..CROWD).map(upload).collect();
        let responses = crowd.join_all().await;
        let count = |status| responses.iter().filter(|r| r.status() == status).count();
        println!("{} uploads are served", count(200));
        assert!(count(200) >= 100 && count(200) + count(503) == CROWD);
    });
    assert!(peak <= 128 * MIB + CROWD_ITSELF);
}

#[test]
fn a_store_of_little_but_keys_stays_within_its_capacity() {
    let store = MemoryStore::with_capacity(4 * MIB);
    let server = server(store, |_| async { Body::from("charged") });
    let peak = peak_of(async {
        // Over two days, so that keys expire while others come.
        for key in 0..32_000 {
            let response = send(server.clone(), key, Body::empty()).await;
            assert_eq!(response.status(), 200);
            tokio::time::advance(ms(5400)).await;
        }
    });
    assert!((3 * MIB..=4 * MIB).contains(&peak), "{peak}");
}
