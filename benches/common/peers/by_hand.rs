//! What a careful user assembles from tower, governor and recloser. No future is boxed.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use governor::{Quota, RateLimiter};
use http::{HeaderName, HeaderValue};
use recloser::{AsyncRecloser, Recloser};
use tower::filter::Filter;
use tower::retry::backoff::{Backoff, ExponentialBackoff, ExponentialBackoffMaker, MakeBackoff};
use tower::retry::budget::{Budget, TpsBudget};
use tower::retry::{Policy, Retry};
use tower::timeout::Timeout;
use tower::{BoxError, ServiceExt};

use super::{Peer, deserves_retry, is_failure};
use crate::message::{Request, Response};

pub fn timeout(limit: Duration, inner: impl Peer) -> impl Peer {
    Timeout::new(inner, limit)
}

/// No peer has a layer for this, so all use this one. It makes no system call for its randomness.
pub fn key(inner: impl Peer) -> impl Peer {
    inner.map_request(|mut request: Request| {
        let name = HeaderName::from_static("idempotency-key");
        request.headers_mut().entry(name).or_insert_with(|| {
            let key =
                uuid::Builder::from_random_bytes(rand::random::<u128>().to_ne_bytes()).into_uuid();
            HeaderValue::from_str(key.hyphenated().encode_lower(&mut [0; 36])).unwrap()
        });
        request
    })
}

/// Three retries with tower's default backoff and budget.
pub fn retry(inner: impl Peer) -> impl Peer {
    Retry::new(
        Retries {
            left: 3,
            budget: Arc::default(),
            backoff: None,
        },
        inner,
    )
}

#[derive(Clone)]
struct Retries {
    left: u8,
    budget: Arc<TpsBudget>,
    /// Made at the first retry, so that each call has its own jitter.
    backoff: Option<ExponentialBackoff>,
}

impl Policy<Request, Response, BoxError> for Retries {
    type Future = tokio::time::Sleep;

    fn retry(
        &mut self,
        _: &mut Request,
        result: &mut Result<Response, BoxError>,
    ) -> Option<Self::Future> {
        if result
            .as_ref()
            .is_ok_and(|response| !deserves_retry(response))
        {
            self.budget.deposit();
            return None;
        }
        self.left = self.left.checked_sub(1)?;
        let backoff = self
            .backoff
            .get_or_insert_with(|| ExponentialBackoffMaker::default().make_backoff());
        self.budget.withdraw().then(|| backoff.next_backoff())
    }

    fn clone_request(&mut self, request: &Request) -> Option<Request> {
        Some(request.clone())
    }
}

pub fn breaker(inner: impl Peer) -> impl Peer {
    let recloser = AsyncRecloser::from(Recloser::default());
    inner.map_future(move |attempt| {
        // recloser counts only `Err`, so a 5xx passes through it as one.
        let judged = FutureExt::map(attempt, |result| {
            if is_failure(&result) {
                Err(Box::new(result))
            } else {
                Ok(result)
            }
        });
        recloser.call(judged).map(|outcome| match outcome {
            Ok(result) => result,
            Err(recloser::Error::Inner(result)) => *result,
            Err(recloser::Error::Rejected) => Err(BoxError::from("circuit open")),
        })
    })
}

/// governor, keyed by host, with a faster hasher than its default.
pub fn rate_limit(per_second: u32, inner: impl Peer) -> impl Peer {
    let quota = Quota::per_second(NonZeroU32::new(per_second).unwrap());
    let limiter = Arc::new(RateLimiter::dashmap_with_hasher(
        quota,
        foldhash::fast::RandomState::default(),
    ));
    Filter::new(inner, move |request: Request| {
        let host = request.uri().authority().ok_or("no host")?;
        limiter.check_key(host).map_err(|_| "rate limited")?;
        Ok::<_, BoxError>(request)
    })
}
