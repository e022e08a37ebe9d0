//! Bounds how many calls a dependency has in flight.
//!
//! ```
//! use std::time::Duration;
//! use tower_steady::ConcurrencyLimitLayer;
//!
//! // Like a pool of 32 connections with a pool timeout of 2 s.
//! let fixed = ConcurrencyLimitLayer::new(32).max_wait(Duration::from_secs(2));
//! // Finds the limit itself, and sheds what would queue for more than 10 ms.
//! let adaptive = ConcurrencyLimitLayer::adaptive().max_wait(Duration::from_millis(10));
//! ```

mod gate;
mod layer;
mod search;
mod slots;

pub(crate) use gate::Bulkhead;
pub use layer::{ConcurrencyLimit, ConcurrencyLimitLayer, ResponseFuture};
