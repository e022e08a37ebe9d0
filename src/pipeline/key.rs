//! An idempotency key, as the layers pass it to one another.

use http::{HeaderName, HeaderValue};
use uuid::Uuid;

#[derive(Clone)]
pub(crate) enum Key {
    /// Kept as a number, since a second handle on the header's text would cost an allocation.
    Random {
        uuid: Uuid,
        quoted: bool,
    },
    Given(HeaderValue),
}

impl Key {
    #[inline]
    pub(crate) fn to_header(&self) -> HeaderValue {
        match self {
            Self::Given(value) => value.clone(),
            Self::Random { uuid, quoted } => {
                let mut text = [b'"'; 38];
                uuid.hyphenated().encode_lower(&mut text[1..37]);
                let text = if *quoted { &text[..] } else { &text[1..37] };
                let mut value = HeaderValue::from_bytes(text).expect("a UUID is plain ASCII");
                value.set_sensitive(true);
                value
            }
        }
    }
}

/// The request extension by which an `IdempotencyKeyLayer` tells separate layers below it that the
/// upstream honours the key in this header.
#[derive(Clone)]
pub(crate) struct HonouredKey {
    pub(crate) header: HeaderName,
    pub(crate) key: Key,
}
