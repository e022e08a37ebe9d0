//! Holds back an attempt that is already on its way down.

use std::sync::{Arc, OnceLock};

use tokio::time::Instant;

/// The extension on a hedge. While the hedge waits in a queue, its rival may be told when to come
/// back, and the hedge must then not arrive sooner.
#[derive(Clone, Default)]
pub(crate) struct Embargo(Arc<OnceLock<Instant>>);

impl Embargo {
    pub(crate) fn impose(&self, until: Instant) {
        _ = self.0.set(until);
    }

    pub(super) fn holds(&self, now: Instant) -> bool {
        self.0.get().is_some_and(|until| now < *until)
    }
}
