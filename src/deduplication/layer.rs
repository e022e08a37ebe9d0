use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use http::request::Parts;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use tower_layer::Layer;

use super::buffer::Budget;
use super::{Deduplication, Key, MemoryStore, Store};
use crate::check;
use crate::header::IDEMPOTENCY_KEY;
use crate::service::CloneService;

const MAX_RELEASE_TASKS: usize = 4096;
const MAX_BUFFERED: usize = 256 << 20;
const MAX_REQUEST_BODY: usize = 2 << 20;
const MAX_RESPONSE_BODY: usize = 1 << 20;

/// Runs a server's handler at most once per idempotency key, and replays its answer to repeats.
///
/// A request that has a key and a method that can change something (not GET, HEAD or OPTIONS) is
/// deduplicated. Everything else passes through. See the [module docs](super) for an example.
///
/// Every answer is kept, errors included, unless it has the [`DidNotAct`](crate::DidNotAct)
/// extension: that releases the key. A keyed request's handler runs in a task of its own, so it
/// finishes when the client disconnects, and does not see task-local values. A server's graceful
/// shutdown does not know of that task, so follow it with [`drain`](Self::drain).
#[must_use]
pub struct DeduplicationLayer<T = MemoryStore> {
    pub(super) store: Arc<T>,
    pub(super) settings: Arc<Settings>,
}

/// Makes the stored key from a request's caller and the text of its key header.
type KeyFn = dyn Fn(&Parts, &[u8]) -> Option<Key> + Send + Sync;

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) key_fn: Arc<KeyFn>,
    pub(super) header: HeaderName,
    pub(super) key_required: bool,
    pub(super) retention: Duration,
    pub(super) lease: Duration,
    pub(super) store_timeout: Duration,
    pub(super) handler_timeout: Duration,
    pub(super) max_request_body: usize,
    pub(super) max_response_body: usize,
    max_buffered: usize,
    /// Separate from `answers`, so that new requests cannot use up the memory in which running
    /// ones record their answers.
    pub(super) requests: Budget,
    pub(super) answers: Budget,
    /// Every task that runs a handler or has yet to write an outcome to the store.
    pub(super) tasks: TaskTracker,
    /// Bounds the tasks that release keys whose claim failed.
    pub(super) release_tasks: Arc<Semaphore>,
}

impl DeduplicationLayer {
    /// A layer that keeps keys in memory, separately for each value that `caller` returns.
    ///
    /// Return something that the client cannot forge and that stays the same between tries, best an
    /// account id that authentication put in the request's extensions. A keyed request for which it
    /// returns `None` gets a 400. Only a digest of the value is stored.
    pub fn new<C: AsRef<[u8]>>(
        caller: impl Fn(&Parts) -> Option<C> + Send + Sync + 'static,
    ) -> Self {
        let settings = Settings {
            key_fn: Arc::new(move |head, text| Some(Key::of_text(caller(head)?.as_ref(), text))),
            header: HeaderName::from_static(IDEMPOTENCY_KEY),
            key_required: false,
            retention: Duration::from_secs(24 * 3600),
            lease: Duration::from_secs(10),
            store_timeout: Duration::from_secs(2),
            handler_timeout: Duration::from_secs(600),
            max_request_body: MAX_REQUEST_BODY,
            max_response_body: MAX_RESPONSE_BODY,
            max_buffered: MAX_BUFFERED,
            requests: Budget::new(MAX_BUFFERED / 2, MAX_REQUEST_BODY),
            answers: Budget::new(MAX_BUFFERED / 2, MAX_RESPONSE_BODY),
            tasks: TaskTracker::new(),
            release_tasks: Arc::new(Semaphore::new(MAX_RELEASE_TASKS)),
        };
        Self {
            store: Arc::default(),
            settings: Arc::new(settings),
        }
    }
}

impl<T> DeduplicationLayer<T> {
    /// Keeps keys in `store`. Keep a clone of it to [resolve](Store::resolve) unknown outcomes.
    pub fn store<U: Store>(self, store: U) -> DeduplicationLayer<U> {
        DeduplicationLayer {
            store: Arc::new(store),
            settings: self.settings,
        }
    }

    /// Answers 400 to a POST or PATCH without a key. Methods that are idempotent need none.
    pub fn require_key(self) -> Self {
        self.with(|settings| settings.key_required = true)
    }

    /// Reads the key from this header in place of `Idempotency-Key`.
    ///
    /// # Panics
    ///
    /// If it is not a valid header name.
    #[track_caller]
    pub fn header(self, name: impl AsRef<str>) -> Self {
        let name = check::setting("header", check::header_name(name.as_ref()));
        self.with(|settings| settings.header = name)
    }

    /// How long a key is remembered after its handler ends. After that it starts a new operation.
    ///
    /// # Panics
    ///
    /// If `retention` is zero.
    #[track_caller]
    pub fn expire_after(self, retention: Duration) -> Self {
        let retention = check::setting("expire_after", check::time_limit(retention));
        self.with(|settings| settings.retention = retention)
    }

    /// How long after a process dies its running keys turn from "still running" to "outcome unknown".
    /// A live process renews the lease, so this does not limit how long a handler may take.
    ///
    /// # Panics
    ///
    /// If `lease` is zero.
    #[track_caller]
    pub fn lease(self, lease: Duration) -> Self {
        let lease = check::setting("lease", check::time_limit(lease));
        self.with(|settings| settings.lease = lease)
    }

    /// How long the store may take over one call before it counts as down.
    ///
    /// # Panics
    ///
    /// If `timeout` is zero.
    #[track_caller]
    pub fn store_timeout(self, timeout: Duration) -> Self {
        let timeout = check::setting("store_timeout", check::time_limit(timeout));
        self.with(|settings| settings.store_timeout = timeout)
    }

    /// How long a keyed request's handler may take, 10 minutes by default. Then it is dropped, and its
    /// outcome is unknown. A streamed answer goes on to its first caller, but is no longer recorded.
    ///
    /// A request body that sends nothing for this long counts as broken off.
    ///
    /// # Panics
    ///
    /// If `timeout` is zero.
    #[track_caller]
    pub fn handler_timeout(self, timeout: Duration) -> Self {
        let timeout = check::setting("handler_timeout", check::time_limit(timeout));
        self.with(|settings| settings.handler_timeout = timeout)
    }

    /// The most bytes in the body of a keyed request, which is read whole. More get a 413.
    pub fn max_request_body(self, bytes: usize) -> Self {
        self.resized(|settings| settings.max_request_body = bytes)
    }

    /// The most bytes of response body that are stored. A larger answer still reaches the first
    /// caller, and repeats get "outcome unknown".
    pub fn max_response_body(self, bytes: usize) -> Self {
        self.resized(|settings| settings.max_response_body = bytes)
    }

    /// The most bytes that all keyed requests in progress may hold, 256 MiB by default: half for
    /// request bodies, and half for answers on their way to the store. Each half is raised to about
    /// twice its largest body if it is less. A store's own capacity comes on top.
    ///
    /// A body that finds no room within 5 seconds is given up. A request then gets a 503 and is not
    /// run. An answer still reaches the first caller, and repeats get "outcome unknown".
    ///
    /// # Panics
    ///
    /// If `bytes` is zero.
    #[track_caller]
    pub fn max_buffered(self, bytes: usize) -> Self {
        let bytes = check::setting("max_buffered", check::positive(bytes));
        self.resized(|settings| settings.max_buffered = bytes)
    }

    /// Waits until every running handler has ended and the store has its outcome. Call it on a clone
    /// of the layer once the server has stopped, and before the process ends.
    ///
    /// From then on, this layer and its clones answer keyed requests with a 503 and run none. The wait
    /// is bounded by [`handler_timeout`](Self::handler_timeout), and by 10 minutes more if the store
    /// is down.
    ///
    /// ```
    /// use axum::{Router, routing::post};
    /// use tower_steady::DeduplicationLayer;
    ///
    /// # async fn serve(listener: tokio::net::TcpListener) -> std::io::Result<()> {
    /// let deduplication = DeduplicationLayer::new(|request| request.headers.get("x-api-key").cloned());
    /// let app = Router::new()
    ///     .route("/charges", post(async || "charged"))
    ///     .layer(deduplication.clone());
    /// axum::serve(listener, app)
    ///     .with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await })
    ///     .await?;
    /// deduplication.drain().await;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn drain(&self) {
        self.settings.tasks.close();
        self.settings.tasks.wait().await;
    }

    fn resized(self, change: impl FnOnce(&mut Settings)) -> Self {
        self.with(|settings| {
            change(settings);
            let half = settings.max_buffered / 2;
            settings.requests = Budget::new(half, settings.max_request_body);
            settings.answers = Budget::new(half, settings.max_response_body);
        })
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }
}

impl<S: CloneService + Send, T> Layer<S> for DeduplicationLayer<T> {
    type Service = Deduplication<S, T>;

    fn layer(&self, inner: S) -> Self::Service {
        Deduplication {
            inner,
            layer: self.clone(),
        }
    }
}

impl<T> Clone for DeduplicationLayer<T> {
    fn clone(&self) -> Self {
        Self {
            store: Arc::clone(&self.store),
            settings: Arc::clone(&self.settings),
        }
    }
}

impl<T> fmt::Debug for DeduplicationLayer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeduplicationLayer")
            .field("header", &self.settings.header)
            .field("require_key", &self.settings.key_required)
            .field("expire_after", &self.settings.retention)
            .field("lease", &self.settings.lease)
            .field("handler_timeout", &self.settings.handler_timeout)
            .finish_non_exhaustive()
    }
}
