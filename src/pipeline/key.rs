use http::HeaderName;

use crate::report::Key;

/// The request extension by which an `IdempotencyKeyLayer` tells separate layers below it that the
/// upstream honours the key in this header.
#[derive(Clone)]
pub(crate) struct HonouredKey {
    pub(crate) header: HeaderName,
    pub(crate) key: Key,
}
