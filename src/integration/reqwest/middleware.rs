//! Makes each layer a `reqwest_middleware::Middleware`.

use std::future::pending;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{Extensions, Request, Response};
use http_body_util::BodyExt;
use http_body_util::combinators::MapErr;
use parking_lot::Mutex;
use reqwest::Url;
use reqwest_middleware::{Middleware, Next};
use tokio::sync::oneshot;
use tower_service::Service;

use super::RedirectsOff;
use super::error;
use super::exchange::{exchange, or_url};
use super::resume::{self, LayerId, Reentry};
use crate::body::ReplayBody;
use crate::call::{CallResult, Outgoing};
use crate::dependency::ServiceId;
use crate::error::{BoxError, Error};
use crate::policy::{Deadline, RequestPolicy};
use crate::retry::Resend;
use crate::service::Attempt;

macro_rules! impl_middleware {
    ($($layer:ident $(with $resend:ident)?),*) => {$(
        #[async_trait::async_trait]
        impl Middleware for crate::$layer {
            async fn handle(
                &self,
                request: reqwest::Request,
                extensions: &mut Extensions,
                next: Next<'_>,
            ) -> reqwest_middleware::Result<reqwest::Response> {
                let layer = LayerId::of(self);
                let (request, settings, recipient) = match extensions.get::<Reentry>() {
                    None => translate(request, extensions)?,
                    Some(reentry) => match reentry.job_for(layer) {
                        Some(job) => (job.request, job.settings, Recipient::Download(job.reply)),
                        None => return next.run(request, extensions).await,
                    },
                };
                let below = Below {
                    next,
                    layer,
                    settings,
                    url: recipient.url(),
                    callers_extensions: &Mutex::new(extensions),
                };
                let below = Attempt::unwatched(below);
                let result = self.serve(ServiceId::UNUSED, request, below $(, Below::$resend)?).await;
                match recipient {
                    Recipient::Caller(url) => for_caller(result, url),
                    Recipient::Download(reply) => {
                        _ = reply.send(result);
                        pending().await
                    }
                }
            }
        }
    )*};
}

impl_middleware!(
    ResilienceLayer with resend,
    CircuitBreakerLayer,
    ConcurrencyLimitLayer,
    FallbackLayer,
    HedgeLayer,
    IdempotencyKeyLayer,
    RateLimitLayer,
    RetryLayer with resend,
    TimeoutLayer,
    TokenLayer
);

#[async_trait::async_trait]
impl Middleware for crate::ShutdownLayer {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        self.watch(next.run(request, extensions)).await
    }
}

pub(super) type Incoming = MapErr<reqwest::Body, fn(reqwest::Error) -> BoxError>;

enum Recipient {
    Caller(Url),
    /// The body of an earlier response, which is being [resumed](resume).
    Download(oneshot::Sender<CallResult<Incoming>>),
}

impl Recipient {
    fn url(&self) -> Option<&Url> {
        match self {
            Self::Caller(url) => Some(url),
            Self::Download(_) => None,
        }
    }
}

/// What each attempt needs to know that an `http::Request` does not say.
#[derive(Clone, Copy)]
pub(super) struct Settings {
    redirects_off: Option<RedirectsOff>,
    has_body: bool,
    timeout: Option<Duration>,
}

fn translate(
    request: reqwest::Request,
    callers_extensions: &Extensions,
) -> reqwest::Result<(Outgoing<reqwest::Body>, Settings, Recipient)> {
    let (url, has_body) = (request.url().clone(), request.body().is_some());
    let timeout = request.timeout().copied();
    let mut request = outbound(request, callers_extensions).map_err(reqwest::Error::without_url)?;
    let settings = Settings {
        // `RedirectsOff` describes this client, so it must not reach a failover service.
        redirects_off: request.head.extensions.remove(),
        has_body,
        timeout,
    };
    Ok((request, settings, Recipient::Caller(url)))
}

fn for_caller(
    result: CallResult<Incoming>,
    url: Url,
) -> reqwest_middleware::Result<reqwest::Response> {
    let response = or_url(result.map_err(error::for_caller)?, url);
    Ok((response.map(|body| reqwest::Body::wrap(body.map_err(error::as_source)))).into())
}

fn outbound(
    request: reqwest::Request,
    callers_extensions: &Extensions,
) -> reqwest::Result<Outgoing<reqwest::Body>> {
    let timeout = request.timeout().copied();
    let mut request = Request::try_from(request)?;
    let extensions = request.extensions_mut();
    extensions.extend(callers_extensions.clone());
    // reqwest would start this timeout afresh for each attempt, but it means the whole call.
    if let Some(deadline) = timeout.map(Deadline::after) {
        let earliest = extensions.get_or_insert(deadline);
        *earliest = deadline.min(*earliest);
        extensions
            .get_or_insert_default::<RequestPolicy>()
            .lifts_default_limits = true;
    }
    Ok(Outgoing::new(request, ReplayBody::into_replay))
}

/// The rest of the middleware and the client, as a service.
#[derive(Clone)]
struct Below<'a, 'e> {
    next: Next<'a>,
    layer: LayerId,
    settings: Settings,
    url: Option<&'a Url>,
    callers_extensions: &'a Mutex<&'e mut Extensions>,
}

impl Below<'_, '_> {
    fn resend(&self) -> Option<Resend<reqwest::Body>> {
        resume::through(self.layer, self.settings, &self.callers_extensions.lock())
    }
}

impl<'a> Service<Request<reqwest::Body>> for Below<'a, '_> {
    type Response = Response<Incoming>;
    type Error = Error;
    type Future = BoxFuture<'a, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<reqwest::Body>) -> Self::Future {
        let (below, settings) = (self.clone(), self.settings);
        Box::pin(async move {
            let mut extensions = request.extensions().clone();
            if let Some(redirects_off) = settings.redirects_off {
                extensions.insert(redirects_off);
            }
            let send = |mut request: reqwest::Request| {
                if settings.has_body {
                    request.body_mut().get_or_insert_default();
                }
                // reqwest stores the timeout in the extensions, which may hold one from an earlier
                // request.
                if request.timeout() != settings.timeout.as_ref() {
                    *request.timeout_mut() = settings.timeout;
                }
                below.next.run(request, &mut extensions)
            };
            let response =
                exchange(request, below.url, settings.redirects_off.is_some(), send).await;
            hand_back(extensions, &mut below.callers_extensions.lock());
            Ok(response?.map(|body| body.map_err(error::read_in_body as _)))
        })
    }
}

/// Copies the extensions that later middleware added back to the caller's, except those that apply
/// to this call alone.
fn hand_back(mut noted: Extensions, callers: &mut Extensions) {
    noted.remove::<Deadline>();
    noted.remove::<RequestPolicy>();
    callers.extend(noted);
}
