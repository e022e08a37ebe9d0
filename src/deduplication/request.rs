//! What the layer needs from a request before the handler may run: its key and its fingerprint.

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};

use super::layer::Settings;
use super::problem::Problem;
use super::recording::Content;
use super::{Key, key};
use crate::error::BoxError;

pub(super) const MAX_KEY_CHARS: usize = 255;

/// The request's key, or `None` if the request passes through untouched.
pub(super) fn key(head: &Parts, settings: &Settings) -> Result<Option<Key>, Problem> {
    // A second layer below the first would find the key taken, and answer 409 for good.
    let already_claimed = head.extensions.get::<Key>().is_some();
    if head.method.is_safe() || head.method == Method::CONNECT || already_claimed {
        return Ok(None);
    }

    let values = head.headers.get_all(&settings.header);
    let mut texts = values.iter().map(|value| key::text(value.as_bytes()));
    let Some(text) = texts.next() else {
        if settings.key_required && !head.method.is_idempotent() {
            return Err(Problem::KeyMissing(settings.header.clone()));
        }
        return Ok(None);
    };
    if texts.any(|other| other != text) {
        return Err(Problem::KeysDiffer);
    }
    match String::from_utf8_lossy(&text).chars().count() {
        0 => Err(Problem::KeyEmpty),
        1..=MAX_KEY_CHARS => (settings.scope)(head, &text)
            .map(Some)
            .ok_or(Problem::CallerUnknown),
        _ => Err(Problem::KeyTooLong),
    }
}

pub(super) async fn read<B>(body: B, limit: usize) -> Result<Content, Problem>
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
{
    if body.size_hint().lower() > limit as u64 {
        return Err(Problem::BodyTooLarge { limit });
    }
    match Limited::new(body, limit).collect().await {
        Ok(body) => Ok(Content {
            trailers: body.trailers().cloned(),
            data: body.to_bytes(),
        }),
        Err(error) if error.is::<LengthLimitError>() => Err(Problem::BodyTooLarge { limit }),
        Err(_) => Err(Problem::BodyBroken),
    }
}

/// Leaves out the host and the headers, which proxies and tracing change from one try to the next.
pub(super) fn fingerprint(head: &Parts, body: &[u8]) -> [u8; 32] {
    let uri = whole_uri(head);
    key::digest(&[
        head.method.as_str().as_bytes(),
        uri.path().as_bytes(),
        uri.query().unwrap_or_default().as_bytes(),
        body,
    ])
}

/// A nested axum router cuts off the prefix, which may be all that tells two resources apart.
fn whole_uri(head: &Parts) -> &Uri {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(uri)) = head.extensions.get() {
        return uri;
    }
    &head.uri
}
