//! Rewrites a request for another service.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use http_body_util::{BodyExt, Limited};
use tokio::time::{Instant, timeout_at};

use super::credentials::{harmless_headers, without_credential_headers, without_secret_parameters};
use crate::body::{DEFAULT_REPLAY_CAP, Replay};
use crate::call::Outgoing;
use crate::check::{self, Checked};
use crate::clock;
use crate::credential::may_be_secret;
use crate::dependency::Origin;

/// How long the rest of a streamed body may take to arrive for rewriting.
const COLLECT_TIME: Duration = Duration::from_secs(60);

type Rewrite<T> = Option<Arc<dyn Fn(&mut T) + Send + Sync>>;

#[derive(Clone, Default)]
pub(crate) struct Address {
    origin: Option<Uri>,
    /// A prefix and its replacement, neither with a final slash.
    path: Option<(String, String)>,
    added: HeaderMap,
    pub(crate) kept: Vec<HeaderName>,
    /// The service is not the one that the request was made for, even if the origin stays.
    pub(crate) is_foreign: bool,
    pub(crate) keep_credentials: bool,
    pub(crate) has_own_credential: bool,
    pub(crate) rewrite: Rewrite<Parts>,
    pub(crate) rewrite_body: Rewrite<Bytes>,
}

impl Address {
    pub(crate) fn origin(&self) -> Option<Origin<'_>> {
        Origin::of(self.origin.as_ref()?)
    }

    pub(crate) fn set_origin(&mut self, text: &str) -> Checked<()> {
        let is_bare =
            |uri: &Uri| uri.scheme().is_some() && uri.path() == "/" && uri.query().is_none();
        let rule = "must be a scheme and a host, such as https://example.com; change paths with `replace_path`";
        self.origin = Some(text.trim().parse().ok().filter(is_bare).ok_or(rule)?);
        Ok(())
    }

    pub(crate) fn set_path(&mut self, from: &str, to: &str) -> Checked<()> {
        let prefix = |text: &str| {
            let path = format!("/{}", text.trim().trim_matches('/'));
            let is_path = (path.parse::<PathAndQuery>()).is_ok_and(|parsed| parsed.path() == path);
            let rule = "must be given two paths, with no host or query";
            check::require(
                is_path && !path.contains("://"),
                path.trim_end_matches('/').to_owned(),
                rule,
            )
        };
        self.path = Some((prefix(from)?, prefix(to)?));
        Ok(())
    }

    pub(crate) fn set_header(&mut self, name: &str, value: &str) -> Checked<()> {
        let mut value =
            HeaderValue::from_str(value.trim()).map_err(|_| "must have a valid header value")?;
        value.set_sensitive(true);
        let name = check::header_name(name)?;
        self.has_own_credential |= may_be_secret(name.as_str());
        self.added.insert(name, value);
        Ok(())
    }

    /// `None` if the result would not be a valid URI.
    pub(crate) fn change_head(&self, head: &mut Parts) -> Option<()> {
        let id = |origin: Origin<'_>| origin.id();
        let moves = self.origin.is_some() && self.origin().map(id) != Origin::of(&head.uri).map(id);
        let is_foreign = self.is_foreign || moves;
        let drops_secrets = (is_foreign || self.has_own_credential) && !self.keep_credentials;
        if drops_secrets {
            head.headers = match is_foreign {
                true => harmless_headers(&head.headers, &self.kept),
                false => without_credential_headers(&head.headers, &self.kept),
            };
        }
        if drops_secrets || self.origin.is_some() || self.path.is_some() {
            head.uri = self.uri(std::mem::take(&mut head.uri), drops_secrets)?;
        }
        if self.origin.is_some() {
            head.headers.remove(HOST);
        }
        for (name, value) in &self.added {
            head.headers.try_insert(name, value.clone()).ok()?;
        }
        if let Some(rewrite) = &self.rewrite {
            rewrite(head);
        }
        Some(())
    }

    fn uri(&self, uri: Uri, drops_secrets: bool) -> Option<Uri> {
        let mut uri = uri.into_parts();
        if drops_secrets {
            let target = uri.path_and_query.as_ref().map(without_secret_parameters);
            uri.path_and_query = target.map(PathAndQuery::try_from).transpose().ok()?;
            let host = (uri.authority.as_ref())
                .and_then(|authority| authority.as_str().rsplit('@').next());
            uri.authority = host.map(str::parse).transpose().ok()?;
        }
        if let (Some((from, to)), Some(target)) = (&self.path, &uri.path_and_query)
            && let Some(rest) = target.as_str().strip_prefix(from.as_str())
            && matches!(rest.as_bytes(), [] | [b'/' | b'?', ..])
        {
            let root = if to.is_empty() && !rest.starts_with('/') {
                "/"
            } else {
                ""
            };
            uri.path_and_query = Some(format!("{root}{to}{rest}").try_into().ok()?);
        }
        if let Some(origin) = &self.origin {
            (uri.scheme, uri.authority) = (origin.scheme().cloned(), origin.authority().cloned());
        }
        Uri::from_parts(uri).ok()
    }

    /// `None` if the body is to be rewritten, and is too long or too slow for that.
    pub(crate) async fn change_body<B: 'static>(
        &self,
        request: Outgoing<B>,
        deadline: Option<Instant>,
    ) -> Option<Outgoing<B>> {
        let Some(rewrite) = &self.rewrite_body else {
            return Some(request);
        };
        let Outgoing { mut head, body } = request;
        let cap = match body.is_complete() {
            true => usize::MAX,
            false => DEFAULT_REPLAY_CAP,
        };
        let rebuild = body.rebuilder();
        let limit = clock::within(deadline, Instant::now() + COLLECT_TIME);
        let collect = Limited::new(body.into_any()?.send().0, cap).collect();
        let mut bytes = timeout_at(limit, collect).await.ok()?.ok()?.to_bytes();
        rewrite(&mut bytes);
        head.headers.remove(CONTENT_LENGTH);
        let body: Replay<B> = rebuild(bytes)?;
        Some(Outgoing { head, body })
    }
}
