//! Keeps a keyed write with the member that may have processed it, since no other knows its key.

use std::sync::Arc;

use http::HeaderName;
use http::request::Parts;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::call::Call;
use crate::dependency::fingerprint;
use crate::state::{Evictable, Keyed};

/// The header to read if the call does not name one, as when a layer in between spawned a task.
const USUAL_HEADER: HeaderName = HeaderName::from_static("idempotency-key");

/// Where one idempotency key has gone.
#[derive(Default)]
pub(super) struct Binding(Mutex<State>);

#[derive(Default)]
struct State {
    member: u64,
    /// The attempts that are in flight there, or may have been processed.
    open: u32,
    answered: bool,
}

impl Binding {
    /// `None` unless only a key makes the request safe to repeat.
    pub(super) fn of(all: &Keyed<Self>, call: &Call, head: &Parts) -> Option<Arc<Self>> {
        let header = call.key_header.clone().unwrap_or(USUAL_HEADER);
        let key = head.headers.get(header).filter(|_| !call.repeatable)?;
        let key = fingerprint(key.as_bytes());
        Some(all.get_or_insert(key, call.now, Self::default).into_owned())
    }

    pub(super) fn member(&self) -> Option<u64> {
        let state = self.0.lock();
        (state.open > 0).then_some(state.member)
    }

    /// Counts an attempt, unless the key is bound to another member.
    pub(super) fn bind(&self, member: u64) -> bool {
        let mut state = self.0.lock();
        let is_free = state.open == 0 || state.member == member;
        if is_free {
            (state.member, state.open) = (member, state.open.saturating_add(1));
        }
        is_free
    }

    /// Uncounts an attempt that was certainly not processed.
    pub(super) fn release(&self) {
        self.0.lock().open -= 1;
    }

    pub(super) fn answered(&self) {
        self.0.lock().answered = true;
    }
}

impl Evictable for Binding {
    fn is_at_rest(&self, _: Instant) -> bool {
        let state = self.0.lock();
        state.open == 0 || state.answered
    }
}
