use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Limited};
use tokio::time::{Instant, timeout_at};
use tower_service::Service;

use super::any_service::AnyService;
use super::credentials::{harmless_headers, without_secret_parameters};
use crate::body::{Body, DEFAULT_REPLAY_CAP, Replay, ReplayBody};
use crate::call::Outgoing;
use crate::check::{self, Checked, setting};
use crate::clock;
use crate::error::BoxError;
use crate::policy::Deadline;

/// How long the rest of a streamed body may take to arrive for rewriting.
const COLLECT_TIME: Duration = Duration::from_secs(60);

type Rewrite<T> = Option<Arc<dyn Fn(&mut T) + Send + Sync>>;

/// Another service that can answer the same requests, and how to address them to it.
///
/// The primary's credentials stay behind. Only headers known to be harmless (content, `Accept`,
/// conditional, tracing and idempotency headers) are passed on, and the URL loses its userinfo and
/// query parameters such as `key`, `api_key`, `access_token` and `signature`.
#[derive(Clone)]
#[must_use]
pub struct Failover {
    pub(super) service: AnyService,
    origin: Option<Uri>,
    added: HeaderMap,
    kept: Vec<HeaderName>,
    keep_credentials: bool,
    rewrite: Rewrite<Parts>,
    rewrite_body: Rewrite<Bytes>,
}

impl Failover {
    /// Fails over to `service`, which takes requests with a [`Body`].
    ///
    /// Wrap it in its own [`ResilienceLayer`](crate::ResilienceLayer) for its breaker, limits and
    /// timeouts; of the primary's settings, only the deadline then reaches it. A service with no
    /// preset or [`TimeoutLayer`](crate::TimeoutLayer) in it gets the primary's timeouts too, so
    /// that it cannot hang.
    pub fn to<S, R>(service: S) -> Self
    where
        S: Service<Request<Body>, Response = Response<R>> + Clone + Send + Sync + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send,
        R: http_body::Body + Send + 'static,
        R::Error: Into<BoxError>,
    {
        Self {
            service: AnyService::new(service),
            origin: None,
            added: HeaderMap::new(),
            kept: Vec::new(),
            keep_credentials: false,
            rewrite: None,
            rewrite_body: None,
        }
    }

    /// Sends requests to this scheme and host, such as `https://backup.example.com`, keeping their
    /// path.
    ///
    /// # Panics
    ///
    /// If it is not a scheme and a host alone.
    #[track_caller]
    pub fn origin(mut self, origin: &str) -> Self {
        self.origin = Some(setting("origin", parse_origin(origin)));
        self
    }

    /// Sets a header, such as this service's own credential.
    ///
    /// # Panics
    ///
    /// If the name or the value is not valid in a header.
    #[track_caller]
    pub fn header(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        let value = HeaderValue::from_str(value.as_ref().trim())
            .map_err(|_| "must have a valid header value");
        let mut value = setting("header", value);
        value.set_sensitive(true);
        self.added
            .insert(setting("header", check::header_name(name.as_ref())), value);
        self
    }

    /// Passes this header on too.
    ///
    /// # Panics
    ///
    /// If it is not a valid header name.
    #[track_caller]
    pub fn keep_header(mut self, name: impl AsRef<str>) -> Self {
        self.kept
            .push(setting("keep_header", check::header_name(name.as_ref())));
        self
    }

    /// Passes on every header and the whole query, for a replica that you trust as the primary.
    pub fn keep_credentials(mut self) -> Self {
        self.keep_credentials = true;
        self
    }

    /// Changes the request's head, after all of the above.
    pub fn rewrite(mut self, rewrite: impl Fn(&mut Parts) + Send + Sync + 'static) -> Self {
        self.rewrite = Some(Arc::new(rewrite));
        self
    }

    /// Changes the request's body, to name another model for example. A streamed body is read
    /// first; if that takes over 4 MiB or 60 s, this service is skipped.
    pub fn rewrite_body(mut self, rewrite: impl Fn(&mut Bytes) + Send + Sync + 'static) -> Self {
        self.rewrite_body = Some(Arc::new(rewrite));
        self
    }

    /// Makes the request this service's own, or returns `None` if that cannot be done.
    pub(super) async fn adapt(
        &self,
        mut head: Parts,
        body: Replay<Body>,
        deadline: Option<Instant>,
    ) -> Option<Outgoing<Body>> {
        self.address(&mut head, deadline)?;
        let body = self.body(&mut head, body, deadline).await?;
        Some(Outgoing::from_parts(head, body))
    }

    fn address(&self, head: &mut Parts, deadline: Option<Instant>) -> Option<()> {
        let mut uri = std::mem::take(&mut head.uri).into_parts();
        if !self.keep_credentials {
            head.headers = harmless_headers(&head.headers, &self.kept);
            let target = uri.path_and_query.as_ref().map(without_secret_parameters);
            uri.path_and_query = target.map(PathAndQuery::try_from).transpose().ok()?;
            let host = uri
                .authority
                .as_ref()
                .and_then(|authority| authority.as_str().rsplit('@').next());
            uri.authority = host.map(str::parse).transpose().ok()?;
        }
        if let Some(origin) = &self.origin {
            (uri.scheme, uri.authority) = (origin.scheme().cloned(), origin.authority().cloned());
            head.headers.remove(HOST);
        }
        head.uri = Uri::from_parts(uri).ok()?;
        head.headers.extend(self.added.clone());
        if let Some(deadline) = deadline {
            head.extensions.insert(Deadline::at(deadline));
        }
        if let Some(rewrite) = &self.rewrite {
            rewrite(head);
        }
        Some(())
    }

    async fn body(
        &self,
        head: &mut Parts,
        body: Replay<Body>,
        deadline: Option<Instant>,
    ) -> Option<Replay<Body>> {
        let Some(rewrite) = &self.rewrite_body else {
            return Some(body);
        };
        let cap = if body.is_complete() {
            usize::MAX
        } else {
            DEFAULT_REPLAY_CAP
        };
        let limit = clock::within(deadline, Instant::now() + COLLECT_TIME);
        let collect = Limited::new(body.send().0, cap).collect();
        let mut bytes = timeout_at(limit, collect).await.ok()?.ok()?.to_bytes();
        rewrite(&mut bytes);
        head.headers.remove(CONTENT_LENGTH);
        Some(Body::from(bytes).into_replay())
    }
}

fn parse_origin(text: &str) -> Checked<Uri> {
    let uri = text.trim().parse::<Uri>().ok();
    let bare = |uri: &Uri| uri.scheme().is_some() && uri.path() == "/" && uri.query().is_none();
    uri.filter(bare).ok_or(
        "must be a scheme and a host, such as https://example.com; change paths with `rewrite`",
    )
}

impl fmt::Debug for Failover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failover")
            .field("host", &self.origin.as_ref().and_then(Uri::host))
            .finish_non_exhaustive()
    }
}
