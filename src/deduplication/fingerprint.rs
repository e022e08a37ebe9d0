//! Tells a repeat from another request under the same key.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http::request::Parts;
use http::{Uri, header};
use mediatype::{MediaType, ReadParams, names};
use multer::Multipart;
use sha2::{Digest, Sha256};

use super::key::digest;

/// Digests of a request. They leave out the host and the headers, which proxies and tracing change
/// from one try to the next.
pub(super) struct Fingerprint {
    of_bytes: [u8; 32],
    /// For a multipart body, whose boundary most clients generate again for each try.
    of_parts: Option<[u8; 32]>,
}

impl Fingerprint {
    pub(super) fn of(head: &Parts, body: &Bytes) -> Self {
        let uri = whole_uri(head);
        let method = head.method.as_str().as_bytes();
        let (path, query) = (uri.path().as_bytes(), uri.query().unwrap_or("").as_bytes());
        // The body is in memory, so the parser never waits.
        let parts = digest_parts(head, body).now_or_never().flatten();
        Self {
            of_bytes: digest(&[method, path, query, body]),
            of_parts: parts.map(|parts| digest(&[method, path, query, b"multipart", &parts])),
        }
    }

    /// The digest for a new record.
    pub(super) fn to_store(&self) -> [u8; 32] {
        self.of_parts.unwrap_or(self.of_bytes)
    }

    /// Records from release 0.1.0 have the digest of the bytes even for a multipart body.
    pub(super) fn matches(&self, stored: [u8; 32]) -> bool {
        self.of_bytes == stored || self.of_parts == Some(stored)
    }
}

/// A digest of each part's headers and content, if this is a well-formed multipart body.
async fn digest_parts(head: &Parts, body: &Bytes) -> Option<[u8; 32]> {
    let chunks = stream::iter([Ok::<_, Infallible>(body.clone())]);
    let mut parts = Multipart::new(chunks, boundary(head)?);
    let mut whole = Sha256::new();
    while let Some(part) = parts.next_field().await.ok()? {
        let mut headers: Vec<[&[u8]; 2]> = (part.headers().iter())
            .map(|(name, value)| [name.as_ref(), value.as_bytes()])
            .collect();
        // multer skips the start of a part that has no headers, so different ones could look alike.
        if headers.is_empty() {
            return None;
        }
        headers.sort_unstable();
        whole.update(digest(headers.as_flattened()));
        whole.update(digest(&[&part.bytes().await.ok()?]));
    }
    Some(whole.finalize().into())
}

fn boundary(head: &Parts) -> Option<String> {
    if !crate::header::has_content_type(&head.headers, "multipart/") {
        return None;
    }
    let text = crate::header::text(head.headers.get(header::CONTENT_TYPE)?)?;
    let media_type = MediaType::parse(text).ok()?;
    Some(media_type.get_param(names::BOUNDARY)?.unquoted_str().into())
}

/// The URI before a nested axum `Router` stripped its prefix, which may be all that tells two
/// resources apart.
fn whole_uri(head: &Parts) -> &Uri {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(uri)) = head.extensions.get() {
        return uri;
    }
    &head.uri
}
