//! Limits on each phase of a call, and on the whole of it.
//!
//! ```
//! use std::time::Duration;
//! use tower_steady::TimeoutLayer;
//!
//! let layer = TimeoutLayer::new(Duration::from_secs(5)) // each attempt, until the response head
//!     .idle_timeout(Duration::from_secs(30)); // silence inside the response body
//! ```
//!
//! A limit that you set is exact. The defaults adapt to the request: they grow by a second for each
//! 64 KiB of request body that the client holds, and gRPC streams have no idle or stall limit, nor
//! an attempt limit when the call has a deadline. A Kubernetes watch may be silent for its whole
//! `timeoutSeconds`, and a followed log for any time.

mod connect;
mod layer;
mod service;

pub use connect::{ConnectFuture, ConnectTimeout, ConnectTimeoutLayer};
pub use layer::{ResponseFuture, Timeout, TimeoutLayer};
pub(crate) use service::TimeoutService;
