//! Holds back an attempt that is already on its way down.

use std::sync::{Arc, OnceLock};

use tokio::time::Instant;

/// The extension that an attempt shares with its hedge. If either is told when to come back while
/// the other waits in a queue, the other must not arrive sooner.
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
