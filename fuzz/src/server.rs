//! What the deduplication layer reads from requests and from its store.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::BodyExt;
use redis::aio::ConnectionLike;
use redis::{Arg, Cmd, Pipeline, RedisFuture, Value};
use tower::{Layer, ServiceExt, service_fn};
use tower_steady::deduplication::Store;
use tower_steady::redis::RedisStore;
use tower_steady::{Body, DeduplicationLayer};

use crate::{input, run};

/// Sends a request twice. Returns the two statuses, and how often the handler ran.
fn twice(layer: DeduplicationLayer<impl Store>, headers: &HeaderMap) -> (Vec<StatusCode>, usize) {
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = runs.clone();
    let server = layer.layer(service_fn(move |_: Request<Body>| {
        counter.fetch_add(1, Relaxed);
        std::future::ready(Ok::<_, Infallible>(Response::new(Body::from("done"))))
    }));
    let mut statuses = Vec::new();
    run(async {
        for _ in 0..2 {
            let mut request = Request::post("/").body(Body::empty()).unwrap();
            request.headers_mut().clone_from(headers);
            let response = server.clone().oneshot(request).await.unwrap();
            statuses.push(response.status());
            response.collect().await.unwrap();
        }
    });
    (statuses, runs.load(Relaxed))
}

fn layer() -> DeduplicationLayer {
    DeduplicationLayer::new(|_| Some("caller")).require_key()
}

/// Any key is either refused or runs the handler once.
pub fn key(data: &[u8]) {
    let (statuses, runs) = twice(layer(), &input::headers(data, &["idempotency-key"]));
    assert_eq!(statuses[0], statuses[1]);
    assert_eq!(runs, usize::from(statuses[0] == StatusCode::OK));
}

/// Whatever Redis holds for a key, the handler does not run again.
pub fn record(data: &[u8]) {
    let Some((&shape, answer)) = data.split_first() else {
        return;
    };
    let store = RedisStore::new_unchecked(Holding(shape, answer.to_vec()));
    let (_, runs) = twice(
        layer().store(store),
        &input::headers(b" k", &["idempotency-key"]),
    );
    assert_eq!(runs, 0);
}

/// Stands in for a Redis that holds this record under every key.
#[derive(Clone)]
struct Holding(u8, Vec<u8>);

impl ConnectionLike for Holding {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        let fingerprint = command.args_iter().find_map(|argument| match argument {
            Arg::Simple(bytes) if bytes.len() == 32 => Some(bytes),
            _ => None,
        });
        let (fingerprint, answer) = (fingerprint.unwrap_or_default(), &self.1[..]);
        let fields: &[&[u8]] = match self.0 {
            0 => &[answer, b"A", answer],
            1 => &[fingerprint, answer, answer],
            2 => &[answer],
            _ => &[fingerprint, b"A", answer],
        };
        let fields = fields.iter().map(|field| Value::BulkString(field.to_vec()));
        Box::pin(std::future::ready(Ok(Value::Array(fields.collect()))))
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        _: &'a Pipeline,
        _: usize,
        _: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        unreachable!("the store sends no pipelines")
    }

    fn get_db(&self) -> i64 {
        0
    }
}
