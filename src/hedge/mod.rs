//! Cuts the slowest calls short by racing them against a second attempt.
//!
//! ```
//! use std::time::Duration;
//! use tower_steady::{HedgeLayer, ResilienceLayer};
//!
//! let tracked = ResilienceLayer::new().hedge(HedgeLayer::new());
//! let fixed = ResilienceLayer::new().hedge(HedgeLayer::after(Duration::from_millis(50)));
//! ```

mod latency;
mod layer;
mod race;
mod service;

pub use layer::{Hedge, HedgeLayer, ResponseFuture};
pub(crate) use service::{HedgeService, Hedger};
