use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, mem};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::Either;
use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tower_layer::Layer;
use tower_service::Service;

use super::{Reply, ReplyBody};
use crate::error::BoxError;

/// Adds errors, statuses, latency and lost answers to a share of any service's calls.
///
/// The same seed gives the same faults to the same sequence of calls.
///
/// ```
/// use std::time::Duration;
/// use tower::Layer;
/// use tower_steady::testing::{FaultLayer, Reply, Upstream};
///
/// # let client = Upstream::new([200]);
/// let unreliable = FaultLayer::seeded(7)
///     .inject(0.10, 503)
///     .inject(0.05, Reply::refuse())
///     .inject(0.02, Reply::lose_answer())
///     .latency(0.20, Duration::from_millis(300))
///     .layer(client);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct FaultLayer {
    random: Arc<Mutex<Xoshiro256PlusPlus>>,
    replies: Shares<Reply>,
    latencies: Shares<Duration>,
}

impl FaultLayer {
    /// A layer with no faults yet. Its clones and services draw from one random sequence.
    pub fn seeded(seed: u64) -> Self {
        Self {
            random: Arc::new(Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed))),
            replies: Shares(Arc::default()),
            latencies: Shares(Arc::default()),
        }
    }

    /// Gives a share of the calls this reply in place of the service's.
    ///
    /// If the reply counts as [processed](Reply::processed), as [`Reply::lose_answer`] does, the
    /// service is called first and its answer thrown away. Otherwise it never sees the request.
    ///
    /// # Panics
    ///
    /// If the share is negative, or the injected shares add up to more than 1.
    #[track_caller]
    pub fn inject(mut self, share: f64, reply: impl Into<Reply>) -> Self {
        self.replies.add("inject", share, reply.into());
        self
    }

    /// Holds a share of the calls back for this long, whether or not they also get a fault.
    ///
    /// # Panics
    ///
    /// If the share is negative, or the latency shares add up to more than 1.
    #[track_caller]
    pub fn latency(mut self, share: f64, latency: Duration) -> Self {
        self.latencies.add("latency", share, latency);
        self
    }
}

impl<S> Layer<S> for FaultLayer {
    type Service = Faulty<S>;

    fn layer(&self, inner: S) -> Faulty<S> {
        Faulty {
            inner,
            faults: self.clone(),
        }
    }
}

/// Weighted choices, each stored with the cumulative probability up to and including it.
#[derive(Clone, Debug)]
struct Shares<T>(Arc<Vec<(f64, T)>>);

impl<T: Clone> Shares<T> {
    #[track_caller]
    fn add(&mut self, setting: &str, share: f64, value: T) {
        let end = self.0.last().map_or(0.0, |(end, _)| *end) + share;
        // Decimal shares that add up to 1 can round to just above it.
        assert!(
            share >= 0.0 && end <= 1.0 + 1e-9,
            "`{setting}` takes shares from 0 to 1 that add up to at most 1, but got {share}"
        );
        Arc::make_mut(&mut self.0).push((end, value));
    }

    fn pick(&self, point: f64) -> Option<T> {
        let (_, value) = self.0.iter().find(|(end, _)| point < *end)?;
        Some(value.clone())
    }
}

/// The service that [`FaultLayer`] makes.
#[derive(Clone)]
pub struct Faulty<S> {
    inner: S,
    faults: FaultLayer,
}

impl<S> fmt::Debug for Faulty<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Faulty")
            .field("faults", &self.faults)
            .finish_non_exhaustive()
    }
}

impl<S, B, R> Service<Request<B>> for Faulty<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone + Send + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    B: Send + 'static,
{
    type Response = Response<Either<R, ReplyBody>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (for_reply, for_latency) = self.faults.random.lock().random();
        let reply = self.faults.replies.pick(for_reply);
        let latency = self.faults.latencies.pick(for_latency);
        // The instance that was made ready goes with the call.
        let fresh = self.inner.clone();
        let mut inner = mem::replace(&mut self.inner, fresh);

        Box::pin(async move {
            if let Some(latency) = latency {
                tokio::time::sleep(latency).await;
            }
            let Some(reply) = reply else {
                let response = inner.call(request).await.map_err(Into::into)?;
                return Ok(response.map(Either::Left));
            };
            if reply.processed {
                drop(inner.call(request).await);
            }
            drop(inner);
            Ok(reply.play().await?.map(Either::Right))
        })
    }
}
