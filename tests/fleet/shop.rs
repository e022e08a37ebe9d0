//! A deduplicated handler that counts its runs, and requests for it.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::request::Builder,
    response::{IntoResponse, Response},
};
use tokio::task::JoinHandle;
use tower::ServiceExt;
use tower_steady::{
    DeduplicationLayer,
    deduplication::{Key, Store},
};

use crate::support::text;

pub fn layer() -> DeduplicationLayer {
    DeduplicationLayer::new(|request| request.headers.get("x-account").cloned())
}

/// A charge by Ann, with no key yet.
pub fn unkeyed() -> Builder {
    Request::post("/charges").header("x-account", "ann")
}

pub fn keyed(key: &str) -> Builder {
    unkeyed().header("idempotency-key", key.as_bytes())
}

/// What the store calls the key of [`keyed`].
pub fn stored(key: &str) -> Key {
    Key::new("ann", key)
}

#[derive(Clone)]
pub struct Shop {
    pub app: Router,
    runs: Arc<AtomicUsize>,
}

impl Shop {
    /// Answers "charge 1", "charge 2" and so on.
    pub fn counting(layer: DeduplicationLayer<impl Store>) -> Self {
        Self::new(layer, async |run, _| format!("charge {run}"))
    }

    /// The handler is given the number of its run, from 1.
    pub fn new<F>(
        layer: DeduplicationLayer<impl Store>,
        handler: impl Fn(usize, Request) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output: IntoResponse> + Send + 'static,
    {
        let runs = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&runs);
        let handler = move |request: Request| handler(counter.fetch_add(1, SeqCst) + 1, request);
        let app = Router::new().fallback(handler).layer(layer);
        Self { app, runs }
    }

    pub fn runs(&self) -> usize {
        self.runs.load(SeqCst)
    }

    pub async fn send(&self, request: Builder, body: impl Into<Body>) -> Response {
        let request = request.body(body.into()).unwrap();
        self.app.clone().oneshot(request).await.unwrap()
    }

    pub async fn charge(&self, key: &str) -> Response {
        self.send(keyed(key), "9.99").await
    }

    /// Aborting the task is what a disconnect does.
    pub fn start(&self, key: &'static str) -> JoinHandle<Response> {
        let shop = self.clone();
        tokio::spawn(async move { shop.charge(key).await })
    }
}

pub fn is_replay<B>(response: &Response<B>) -> bool {
    let mark = response.headers().get("idempotent-replayed");
    mark.is_some_and(|mark| mark == "true")
}

/// The status and code of a problem document, such as "409 idempotency_key_in_use".
pub async fn problem(response: Response) -> String {
    assert_eq!(
        response.headers()["content-type"],
        "application/problem+json"
    );
    let status = response.status().as_u16();
    let document: serde_json::Value = serde_json::from_str(&text(response).await).unwrap();
    assert_eq!(document["status"], status);
    assert!(document["title"].is_string() && document["detail"].is_string());
    format!("{status} {}", document["code"].as_str().unwrap())
}

pub const RUNNING: &str = "409 idempotency_key_in_use";
pub const UNKNOWN: &str = "500 outcome_unknown";
pub const UNAVAILABLE: &str = "503 idempotency_store_unavailable";
pub const OVERLOADED: &str = "503 overloaded";
