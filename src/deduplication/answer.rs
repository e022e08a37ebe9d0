use std::fmt;

use bytes::{Buf, BufMut, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};

use super::recording::Content;
use crate::body::Body;
use crate::header::{SHOULD_RETRY, STRIPE_SHOULD_RETRY};

const FORMAT_VERSION: u8 = 1;

/// Headers about one connection, which mean nothing on the connection of a repeat.
const HOP_BY_HOP: [&str; 6] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// A response's status, headers, body and trailers, in the versioned form that stores keep.
#[derive(Clone, PartialEq, Eq)]
pub struct Answer(Bytes);

impl Answer {
    /// An answer for [`Resolution::Answered`](super::Resolution::Answered).
    pub fn new(response: Response<impl Into<Bytes>>) -> Self {
        let (head, body) = response.into_parts();
        Self::encode(head.status, &head.headers, &Content::from(body.into()))
    }

    /// The answer that [`as_bytes`](Self::as_bytes) gave these bytes for. They are checked when it is
    /// replayed.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Self {
        Self(bytes.into())
    }

    /// The bytes to store.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn encode(status: StatusCode, headers: &HeaderMap, content: &Content) -> Self {
        let mut head = Vec::with_capacity(256);
        head.put_u8(FORMAT_VERSION);
        head.put_u16(status.as_u16());
        let lasting = headers
            .iter()
            .filter(|(name, _)| !is_hop_by_hop(name, headers));
        put_fields(&mut head, lasting);
        put_fields(&mut head, content.trailers.iter().flatten());
        // One allocation of the exact size, since it may be held for a day.
        Self([&head[..], &content.data].concat().into())
    }

    /// The response for a repeat, or `None` if the bytes are not an answer in this format.
    pub(super) fn replay(self) -> Option<Response<Body>> {
        let mut bytes = self.0;
        if bytes.try_get_u8().ok()? != FORMAT_VERSION {
            return None;
        }
        let status = StatusCode::from_u16(bytes.try_get_u16().ok()?).ok()?;
        let mut headers = take_fields(&mut bytes)?;
        let trailers = Some(take_fields(&mut bytes)?).filter(|fields| !fields.is_empty());

        let yes = HeaderValue::from_static("true");
        headers.try_insert("idempotent-replayed", yes).ok()?;
        if status.is_client_error() || status.is_server_error() {
            // Whatever the first answer said, asking again can only bring this one back.
            headers.remove(STRIPE_SHOULD_RETRY);
            let no = HeaderValue::from_static("false");
            headers.try_insert(SHOULD_RETRY, no).ok()?;
        }

        let mut response = Response::new(
            Content {
                data: bytes,
                trailers,
            }
            .into_body(),
        );
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Some(response)
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Answer")
            .field("len", &self.0.len())
            .finish_non_exhaustive()
    }
}

fn is_hop_by_hop(name: &HeaderName, headers: &HeaderMap) -> bool {
    let mut listed = (headers.get_all(header::CONNECTION).iter())
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    HOP_BY_HOP.contains(&name.as_str())
        || listed.any(|token| token.trim_ascii().eq_ignore_ascii_case(name.as_ref()))
}

/// Writes each name and value after its length. An empty name ends the list.
fn put_fields<'a>(
    out: &mut Vec<u8>,
    fields: impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)>,
) {
    for (name, value) in fields {
        for text in [name.as_ref(), value.as_bytes()] {
            out.put_u32(text.len() as u32);
            out.put_slice(text);
        }
    }
    out.put_u32(0);
}

fn take_fields(bytes: &mut Bytes) -> Option<HeaderMap> {
    let mut take = || {
        let len = bytes.try_get_u32().ok()? as usize;
        (len <= bytes.len()).then(|| bytes.split_to(len))
    };
    let mut fields = HeaderMap::new();
    loop {
        let name = take()?;
        if name.is_empty() {
            return Some(fields);
        }
        let name = HeaderName::from_bytes(&name).ok()?;
        let value = HeaderValue::from_maybe_shared(take()?).ok()?;
        fields.try_append(name, value).ok()?;
    }
}
