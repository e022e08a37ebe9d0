use std::fmt;
use std::sync::Arc;

use http::header::Entry;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method};

use super::service::{KeyFuture, KeyService};
use crate::call::{Call, Shared};
use crate::check;
use crate::error::Fault;
use crate::header::IDEMPOTENCY_KEY;
use crate::service::{Attempt, AttemptFuture, Position, accessors, middleware};

use crate::report::Key;

/// Gives each POST and PATCH a random key, the same on all its attempts.
///
/// Adding this layer says that the upstream honours the key, which lets the layers below repeat
/// these requests. A key that the caller set is kept as it is, on any method.
#[derive(Clone)]
#[must_use]
pub struct IdempotencyKeyLayer {
    header: HeaderName,
    methods: Vec<Method>,
    generator: Option<Arc<dyn Fn() -> String + Send + Sync>>,
    quoted: bool,
}

impl IdempotencyKeyLayer {
    /// Sends a bare version 4 UUID in `Idempotency-Key`, as Stripe and Adyen expect.
    pub fn new() -> Self {
        Self {
            header: HeaderName::from_static(IDEMPOTENCY_KEY),
            methods: vec![Method::POST, Method::PATCH],
            generator: None,
            quoted: false,
        }
    }

    /// Sets the name of the header.
    ///
    /// # Panics
    ///
    /// If it is not a valid header name.
    #[track_caller]
    pub fn header(mut self, name: impl AsRef<str>) -> Self {
        self.header = check::setting("header", check::header_name(name.as_ref()));
        self
    }

    /// Sets the methods that are given a key.
    pub fn methods(mut self, methods: impl IntoIterator<Item = Method>) -> Self {
        self.methods = methods.into_iter().collect();
        self
    }

    /// Makes keys with `generate`, which must never repeat one. A call whose key is empty or not
    /// printable ASCII is refused.
    pub fn generator(mut self, generate: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.generator = Some(Arc::new(generate));
        self
    }

    /// Sends generated keys in double quotes, as the IETF draft specifies.
    pub fn quoted(mut self) -> Self {
        self.quoted = true;
        self
    }

    /// Finds or adds the key, and records it in the call.
    #[inline]
    pub(super) fn prepare(&self, call: &mut Call, head: &mut Parts) -> Result<(), Fault> {
        let entry = head
            .headers
            .try_entry(&self.header)
            .map_err(|_| Fault::Invalid("the request has too many headers"))?;
        let key = match entry {
            // A blank key protects nothing.
            Entry::Occupied(given)
                if !matches!(given.get().as_bytes().trim_ascii(), b"" | b"\"\"") =>
            {
                Key::Given(given.get().clone().into())
            }
            _ if !self.methods.contains(&head.method) => return Ok(()),
            Entry::Occupied(mut blank) => self
                .generate()
                .inspect(|key| drop(blank.insert(key.to_header())))?,
            Entry::Vacant(absent) => self
                .generate()
                .inspect(|key| _ = absent.insert(key.to_header()))?,
        };
        call.honour_key(&self.header, key);
        Ok(())
    }

    #[inline]
    fn generate(&self) -> Result<Key, Fault> {
        let Some(generate) = &self.generator else {
            let uuid =
                uuid::Builder::from_random_bytes(rand::random::<u128>().to_ne_bytes()).into_uuid();
            return Ok(Key::Random {
                uuid,
                quoted: self.quoted,
            });
        };
        let mut key = self.encode(generate().trim()).ok_or(Fault::Invalid(
            "the generated idempotency key is empty or not printable ASCII",
        ))?;
        key.set_sensitive(true);
        Ok(Key::Given(key.into()))
    }

    fn encode(&self, key: &str) -> Option<HeaderValue> {
        let printable = sfv::StringRef::from_str(key)
            .ok()
            .filter(|_| !key.is_empty())?;
        let text = if self.quoted {
            sfv::ItemSerializer::new().bare_item(printable).finish()
        } else {
            key.to_owned()
        };
        text.try_into().ok()
    }
}

impl Default for IdempotencyKeyLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for IdempotencyKeyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyKeyLayer")
            .field("header", &self.header)
            .field("methods", &self.methods)
            .field("quoted", &self.quoted)
            .finish_non_exhaustive()
    }
}

impl IdempotencyKeyLayer {
    fn compose<S>(&self, inner: S) -> KeyService<Arc<Self>, S> {
        let keys = Some(Arc::new(self.clone()));
        KeyService { keys, inner }
    }

    fn shared(&self) -> Option<&Shared> {
        None
    }

    fn position(&self) -> Option<Position> {
        Some(Position::Key)
    }
}

middleware!(
    IdempotencyKeyLayer => IdempotencyKey, any,
    KeyService<Arc<IdempotencyKeyLayer>, Attempt<S>>,
    KeyFuture<AttemptFuture<S, B, F, R>>,
);
accessors!(IdempotencyKey, 0.inner.inner.inner);
