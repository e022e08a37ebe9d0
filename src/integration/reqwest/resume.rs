//! Lets a response body send a resumption through the middleware below our layer.
//!
//! `Next` is borrowed from the caller's `send`, and the only way to get another is to run a request
//! through the client from the top. Earlier middleware has already processed the download's
//! request, so this carrier request serves only to reach our layer. The layer then sends the real
//! request, and passes the response to the body over a channel.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use http::{Extensions, Method};
use parking_lot::Mutex;
use reqwest_middleware::{ClientWithMiddleware, RequestBuilder, RequestInitialiser};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::middleware::{Incoming, Settings};
use crate::call::{CallResult, Outgoing};
use crate::clock;
use crate::error::{Error, Fault};
use crate::policy::Deadline;
use crate::retry::{Resend, resend};

/// How long the carrier request may take to reach our layer. Earlier middleware may be waiting for
/// something, such as a permit, that the download itself holds.
const TIME_TO_ARRIVE: Duration = Duration::from_secs(30);

/// Lets the layers of a reqwest-middleware client [resume](crate::RetryLayer::resume_downloads)
/// downloads. Middleware has no other way to send a request once it has returned a response.
///
/// ```no_run
/// use reqwest_middleware::ClientBuilder;
/// use tower_steady::{ResilienceLayer, ResumeDownloads};
///
/// let client = ClientBuilder::new(reqwest::Client::new())
///     .with(ResilienceLayer::new())
///     .with_init(ResumeDownloads)
///     .build();
/// ```
///
/// Like any initialiser, it applies to requests that start with `client.get` or `client.request`,
/// and not to those given to `client.execute`. [`ReqwestService`](crate::ReqwestService) does not
/// need it.
#[derive(Clone, Copy, Debug, Default)]
pub struct ResumeDownloads;

impl RequestInitialiser for ResumeDownloads {
    fn init(&self, request: RequestBuilder) -> RequestBuilder {
        match request.try_clone().map(RequestBuilder::build_split) {
            Some((client, Ok(copy))) if copy.method() == Method::GET => {
                request.with_extension(Client(Arc::new(client)))
            }
            _ => request,
        }
    }
}

/// The client that a request was made with.
#[derive(Clone)]
struct Client(Arc<ClientWithMiddleware>);

/// Tells apart the layers of one client, which keeps each in an allocation of its own.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct LayerId(usize);

impl LayerId {
    pub(super) fn of<L>(layer: &L) -> Self {
        Self(std::ptr::from_ref(layer).addr())
    }
}

/// The extension of a request whose purpose is to reach one layer.
#[derive(Clone)]
pub(super) struct Reentry {
    layer: LayerId,
    job: Arc<Mutex<Option<Job>>>,
}

pub(super) struct Job {
    pub(super) request: Outgoing<reqwest::Body>,
    pub(super) settings: Settings,
    pub(super) reply: oneshot::Sender<CallResult<Incoming>>,
}

impl Reentry {
    /// `None` for a layer above the one that is meant.
    pub(super) fn job_for(&self, layer: LayerId) -> Option<Job> {
        self.job.lock().take_if(|_| self.layer == layer)
    }
}

/// `None` unless the request went through [`ResumeDownloads`].
pub(super) fn through(
    layer: LayerId,
    settings: Settings,
    extensions: &Extensions,
) -> Option<Resend<reqwest::Body>> {
    let client = extensions.get::<Client>()?.clone();
    Some(resend(move |request| {
        reenter(client.clone(), layer, settings, request)
    }))
}

async fn reenter(
    Client(client): Client,
    layer: LayerId,
    settings: Settings,
    request: Outgoing<reqwest::Body>,
) -> CallResult<Incoming> {
    let lost = || {
        Error::new(Fault::Invalid(
            "earlier middleware did not pass the request on",
        ))
    };
    let url = request.head.uri.to_string().parse().map_err(|_| lost())?;
    let mut carrier = reqwest::Request::new(Method::GET, url);
    carrier.headers_mut().clone_from(&request.head.headers);
    let mut extensions = request.head.extensions.clone();
    let deadline = extensions.get().copied().map(Deadline::instant);

    let (reply, result) = oneshot::channel();
    let job = Arc::new(Mutex::new(Some(Job {
        request,
        settings,
        reply,
    })));
    let overdue = async {
        let limit = clock::after(Instant::now(), TIME_TO_ARRIVE);
        sleep_until(clock::within(deadline, limit)).await;
        if job.lock().is_none() {
            pending().await
        }
    };
    let job = job.clone();
    extensions.insert(Reentry { layer, job });
    let carrying = pin!(client.execute_with_extensions(carrier, &mut extensions));
    // Our layer never answers the carrier, so `carrying` ends only if earlier middleware stopped
    // it.
    let overdue = pin!(overdue);
    match select(result, select(carrying, overdue)).await {
        Either::Left((Ok(result), _)) => result,
        _ => Err(lost()),
    }
}
