//! The primitives under `Summarized`. tests/loom builds it on loom's instead.

pub(super) use std::sync::atomic::AtomicU64;

pub(super) use parking_lot::{Mutex, MutexGuard};
