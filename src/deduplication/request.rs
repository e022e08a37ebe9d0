//! What the layer needs from a request before the handler may run: its key and its body.

use std::pin::pin;

use bytes::Bytes;
use http::Method;
use http::request::Parts;
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::buffer::{BudgetExhausted, Buffer, SMALL, counted};
use super::content::Content;
use super::layer::Settings;
use super::problem::Problem;
use super::{Key, key};

pub(super) const MAX_KEY_CHARS: usize = 255;

/// The request's key, or `None` if the request passes through untouched.
pub(super) fn key(head: &Parts, settings: &Settings) -> Result<Option<Key>, Problem> {
    // A second layer below the first would find the key taken, and always answer 409.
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
        1..=MAX_KEY_CHARS => (settings.key_fn)(head, &text)
            .map(Some)
            .ok_or(Problem::CallerUnknown),
        _ => Err(Problem::KeyTooLong),
    }
}

/// Reads the whole body, which counts against the budget until the handler drops it.
pub(super) async fn read(
    body: impl http_body::Body<Data = Bytes>,
    settings: &Settings,
) -> Result<Content, Problem> {
    let (limit, size) = (settings.max_request_body, body.size_hint());
    if size.lower() > limit as u64 {
        return Err(Problem::BodyTooLarge { limit });
    }
    let (mut body, mut buffer, mut trailers) = (pin!(body), Buffer::new(&settings.requests), None);
    loop {
        let frame = match timeout(settings.handler_timeout, body.frame()).await {
            Ok(Some(Ok(frame))) => frame,
            Ok(Some(Err(_))) | Err(_) => return Err(Problem::BodyBroken),
            Ok(None) => break,
        };
        match frame.into_data() {
            Ok(chunk) if chunk.len() > limit - buffer.len() => {
                return Err(Problem::BodyTooLarge { limit });
            }
            Ok(chunk) => {
                let pushed = push(&mut buffer, &chunk, size.lower() as usize, limit).await;
                pushed.map_err(|BudgetExhausted| Problem::Overloaded)?;
            }
            Err(frame) => trailers = frame.into_trailers().ok(),
        }
    }
    let (data, reservation) = buffer.into_parts();
    let data = counted(data.into(), reservation);
    Ok(Content { data, trailers })
}

/// A large body reserves its whole `announced` length at once, since half-read bodies could use up
/// the budget and wait for each other. It does so only after [`SMALL`] bytes have arrived, so that a
/// `Content-Length` alone cannot use up the budget.
async fn push(
    buffer: &mut Buffer<'_>,
    chunk: &[u8],
    announced: usize,
    limit: usize,
) -> Result<(), BudgetExhausted> {
    if buffer.len() + chunk.len() > SMALL {
        buffer.grow_to(announced).await?;
    }
    buffer.push(chunk, limit).await
}
