//! The clients that are compared.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{AUTHORIZATION, RETRY_AFTER};
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use tokio::time::{sleep, timeout};
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_steady::{
    CircuitBreakerLayer, Error, Pool, RateLimitLayer, ReportExt, ResilienceLayer, RetryLayer,
    TimeoutLayer,
};

use super::record::Loss;
use super::upstream::{CALL_HEADER, Upstream};
use super::{World, duration};
use crate::message::{Client, Request, Response};
use crate::scenario::{Call, Purpose};

/// The stack that is judged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    New,
    Llm,
    Layers,
    /// The preset over a pool whose members all lead to the one upstream, and so share its trouble.
    Pool,
    /// The preset with a deadline. The naive loop is given the same one.
    Deadline,
    /// The preset with POSTs that have no key. The naive loop too repeats these only after a 429.
    Writes,
}

impl Subject {
    /// The range of a good answer's mean time, in seconds.
    pub fn latencies(self) -> RangeInclusive<f64> {
        match self {
            Self::Llm => 1.0..=60.0,
            _ => 0.01..=12.0,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Contender {
    Bare,
    Naive,
    Subject,
}

type Outcome = BoxFuture<'static, Result<(), Loss>>;

/// Makes calls through one client, whatever its type.
#[derive(Clone)]
pub struct Caller(Arc<dyn Fn(Call) -> Outcome + Send + Sync>);

impl Caller {
    pub(super) fn new(
        world: &Arc<World>,
        subject: Subject,
        contender: Contender,
        upstream: Upstream,
    ) -> Self {
        let world = world.clone();
        let method = match subject {
            Subject::Llm | Subject::Writes => Method::POST,
            _ => Method::GET,
        };
        let deadline = duration(world.scenario.deadline());
        match (contender, subject) {
            (Contender::Bare, _) => Self::over(world, method, upstream),
            (Contender::Naive, _) => {
                let shared = world.clone();
                let limit = if subject == Subject::Deadline {
                    deadline
                } else {
                    Duration::MAX
                };
                let client = move |request| {
                    let call = naive(shared.clone(), subject, upstream.clone(), request);
                    async move { timeout(limit, call).await? }
                };
                Self::over(world, method, service_fn(client))
            }
            (_, Subject::New | Subject::Writes) => {
                Self::over(world, method, ResilienceLayer::new().layer(upstream))
            }
            (_, Subject::Llm) => Self::over(world, method, ResilienceLayer::llm().layer(upstream)),
            (_, Subject::Layers) => Self::over(world, method, layers(upstream)),
            (_, Subject::Deadline) => {
                let preset = ResilienceLayer::new().deadline(deadline);
                Self::over(world, method, preset.layer(upstream))
            }
            (_, Subject::Pool) => {
                let pool = Pool::new(vec![upstream; world.scenario.members()]);
                Self::over(world, method, ResilienceLayer::new().layer(pool))
            }
        }
    }

    fn over(world: Arc<World>, method: Method, client: impl Client) -> Self {
        Self(Arc::new(move |call| {
            let path = world.scenario.path(call);
            let mut request = http::Request::builder();
            if let Some(credential) = world.scenario.credential(call) {
                request = request.header(AUTHORIZATION, credential);
            }
            let request = request
                .method(&method)
                .uri(format!("https://api.example.com{path}"))
                .header(CALL_HEADER, call.index())
                .extension(call)
                .body(if method == Method::POST { "{}" } else { "" }.into());
            send(client.clone(), request.unwrap()).boxed()
        }))
    }

    pub fn call(&self, call: Call) -> Outcome {
        (self.0)(call)
    }
}

/// The deadline and the rate are out of reach, since the other clients have neither.
fn layers(upstream: Upstream) -> impl Client {
    ServiceBuilder::new()
        .layer(TimeoutLayer::whole_call(Duration::from_secs(60 * 60)))
        .layer(RetryLayer::new())
        .layer(CircuitBreakerLayer::new())
        .layer(RateLimitLayer::per_second(1_000_000).burst(1_000_000))
        .layer(TimeoutLayer::new(Duration::from_secs(30)))
        .service(upstream)
}

/// Three retries, with full jitter from 200 ms doubling, or after the time that the server names.
async fn naive(
    world: Arc<World>,
    subject: Subject,
    upstream: Upstream,
    request: Request,
) -> Result<Response, BoxError> {
    let call = *request.extensions().get().unwrap();
    for retry in 0..3 {
        let named = match upstream.clone().oneshot(request.clone()).await {
            Ok(response) if response.status().is_success() => return Ok(response),
            Ok(response) if response.status() == StatusCode::TOO_MANY_REQUESTS => {
                retry_after(&response)
            }
            last if subject == Subject::Writes => return last,
            Ok(response) => retry_after(&response),
            Err(_) => None,
        };
        let jitter = world.scenario.chance(Purpose::Backoff, call, retry);
        let backoff = 0.2 * f64::from(1 << retry) * jitter;
        sleep(duration(named.unwrap_or(backoff))).await;
    }
    upstream.oneshot(request).await
}

fn retry_after(response: &Response) -> Option<f64> {
    let value = response.headers().get(RETRY_AFTER)?;
    value.to_str().ok()?.parse().ok()
}

/// Succeeds for a 200 that is read to its end.
async fn send(mut client: impl Client, request: Request) -> Result<(), Loss> {
    let client = client.ready().await.map_err(loss)?;
    let response = client.call(request).await.map_err(loss)?;
    if !response.status().is_success() {
        let stop = response.report().stop_reason();
        return Err(Loss::Status(response.status().as_u16(), stop));
    }
    let body = response.into_body().collect().await;
    body.map(drop).map_err(|_| Loss::Other)
}

fn loss(error: impl Into<BoxError>) -> Loss {
    Error::find(&*error.into()).map_or(Loss::Other, |error| {
        Loss::Error(error.kind(), error.report().stop_reason())
    })
}
