use std::sync::Arc;

use http::HeaderValue;
use uuid::Uuid;

/// The idempotency key of a call, kept for its report.
#[derive(Clone)]
pub(crate) enum Key {
    /// Kept as a number, since a second handle on the header's text would cost an allocation.
    Random {
        uuid: Uuid,
        quoted: bool,
    },
    Given(Arc<HeaderValue>),
}

impl Key {
    /// Whether this is the key that a header holds.
    pub(crate) fn is(&self, sent: &HeaderValue) -> bool {
        match self {
            Self::Given(value) => **value == *sent,
            Self::Random { uuid, .. } => {
                let sent = sent.as_bytes();
                let bare = sent
                    .strip_prefix(b"\"")
                    .and_then(|rest| rest.strip_suffix(b"\""));
                Uuid::try_parse_ascii(bare.unwrap_or(sent)) == Ok(*uuid)
            }
        }
    }

    #[inline]
    pub(crate) fn to_header(&self) -> HeaderValue {
        match self {
            Self::Given(value) => HeaderValue::clone(value),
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
