//! What the layers report as they work.
//!
//! Every [`Event`] goes to `tracing`, to the `metrics` crate if that feature is on, and to your
//! hook. None of them holds a URL path, a query, a header or a body.
//!
//! ```
//! use tower_steady::ResilienceLayer;
//! use tower_steady::telemetry::EventKind;
//!
//! let layer = ResilienceLayer::new().on_event(|event| {
//!     if let EventKind::GaveUp { reason, .. } = event.kind() {
//!         eprintln!("gave up on {}: {reason}", event.dependency());
//!     }
//! });
//! ```

mod event;
mod log;
mod observer;
mod span;
mod stats;

pub use event::{Cause, CircuitState, Event, EventKind};
pub(crate) use observer::Observer;
pub(crate) use span::{attempt_span, record_result};
pub use stats::Stats;
pub(crate) use stats::StatsCounters;
