//! One run of the user's token source.
//!
//! It runs in its own task, so it finishes even if the call that asked for it is cancelled.

use std::error::Error as StdError;
use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Request;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{debug, warn};

use super::cache::Cache;
use super::renewal::{Fetch, Issued};
use super::value::Token;
use crate::dependency::ServiceId;
use crate::error::{BoxError, Error, Fault};
use crate::service::begin;

const TARGET: &str = "tower_steady";

pub(super) type Source = Box<dyn Fn() -> BoxFuture<'static, Result<Token, BoxError>> + Send + Sync>;

/// Why a fetch brought no token. Every call that waited for it gets a copy.
#[derive(Clone)]
pub(super) struct Failure {
    why: &'static str,
    source: Option<SharedError>,
}

impl Failure {
    pub(super) const TIMED_OUT: Self = Self::new("timed out waiting for the token source");
    const CUT_SHORT: Self = Self::new("the token source panicked, or its runtime shut down");

    const fn new(why: &'static str) -> Self {
        Self { why, source: None }
    }

    fn of(source: BoxError) -> Self {
        Self {
            why: "the token source failed",
            source: Some(SharedError(source.into())),
        }
    }

    pub(super) fn into_error(self) -> Error {
        let error = Error::new(Fault::NoToken(self.why));
        match self.source {
            Some(source) => error.with_source(source.into()),
            None => error,
        }
    }
}

/// Leads to the source's own error. A bare `Arc` would hide that error's type from `downcast_ref`.
#[derive(Clone, Debug)]
struct SharedError(Arc<dyn StdError + Send + Sync>);

impl fmt::Display for SharedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("could not fetch a token")
    }
}

impl StdError for SharedError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.0)
    }
}

/// Reports the fetch when it is dropped, so that even a panic leaves nobody waiting.
struct Running {
    cache: Arc<Cache>,
    serial: u64,
    result: Result<(Issued, Option<Duration>), Failure>,
}

impl Drop for Running {
    fn drop(&mut self) {
        let dependency = tracing::field::display(&self.cache.origin);
        match &self.result {
            Ok((_, lifetime)) => debug!(target: TARGET, dependency, ?lifetime, "fetched a token"),
            // The source's own error is left out, since it may quote a secret.
            Err(failure) => warn!(target: TARGET, dependency, reason = failure.why, "no new token"),
        }
        let result = std::mem::replace(&mut self.result, Err(Failure::CUT_SHORT));
        self.cache.finish(self.serial, result);
    }
}

pub(super) fn spawn(cache: Arc<Cache>, fetch: Fetch, limit: Duration) {
    let running = Running {
        cache,
        serial: fetch.serial,
        result: Err(Failure::CUT_SHORT),
    };
    // A response body that is read outside any runtime can ask for a fetch.
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(running.run(fetch.starts, limit));
    }
}

impl Running {
    async fn run(mut self, starts: Instant, limit: Duration) {
        if starts > Instant::now() {
            sleep_until(starts).await;
        }
        self.result = match timeout(limit, ask(&self.cache)).await {
            Ok(Ok(token)) => token.header().map_err(Failure::new).map(|header| {
                let serial = self.serial;
                (Issued { header, serial }, token.lifetime)
            }),
            Ok(Err(error)) => Err(Failure::of(error)),
            Err(_) => Err(Failure::TIMED_OUT),
        };
    }
}

/// Runs the source with `Context::fetching_for` set. Requests that it makes through this crate's
/// layers then wait neither for this token nor behind the calls that do.
async fn ask(cache: &Cache) -> Result<Token, BoxError> {
    let mut call = begin(None, ServiceId::UNUSED, &Request::new(()).into_parts().0);
    call.get().context.fetching_for = Some(cache.id);
    let mut asking = pin!(async { (cache.source)().await });
    poll_fn(|cx| {
        let _entered = call.enter();
        asking.as_mut().poll(cx)
    })
    .await
}
