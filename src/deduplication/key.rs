use std::borrow::Cow;
use std::fmt;

use sha2::{Digest, Sha256};

/// One caller's idempotency key, as a store knows it: a SHA-256 digest of both, so that neither a
/// credential nor the key itself is ever stored.
///
/// A handler finds it in the request's extensions, to save beside its side effect. An "outcome
/// unknown" response carries it as an extension too. Either can be given to
/// [`Store::resolve`](super::Store::resolve).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key([u8; 32]);

impl Key {
    /// The key of `caller` for this header value, bare or quoted.
    pub fn new(caller: impl AsRef<[u8]>, header_value: impl AsRef<[u8]>) -> Self {
        Self::of_text(caller.as_ref(), &text(header_value.as_ref()))
    }

    pub(super) fn of_text(caller: &[u8], text: &[u8]) -> Self {
        Self(digest(&[caller, text]))
    }

    /// The key that [`as_bytes`](Self::as_bytes) gave these bytes for.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The digest.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Key").finish_non_exhaustive()
    }
}

/// The key that a header value spells, whether bare (as Stripe has it) or quoted (as the IETF has).
pub(super) fn text(header_value: &[u8]) -> Cow<'_, [u8]> {
    let value = header_value.trim_ascii();
    let Some(opened) = value.strip_prefix(b"\"") else {
        return value.into();
    };
    let item = sfv::Parser::new(value).parse::<sfv::Item>().ok();
    match item.as_ref().and_then(|item| item.bare_item.as_string()) {
        Some(text) => text.as_str().as_bytes().to_vec().into(),
        // A structured string is ASCII only, but people put quotes around other text too.
        None => opened.strip_suffix(b"\"").unwrap_or(value).into(),
    }
}

/// Each part goes in with its length, so that `("ab", "c")` differs from `("a", "bc")`.
pub(super) fn digest(parts: &[&[u8]]) -> [u8; 32] {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    hasher.finalize().into()
}
