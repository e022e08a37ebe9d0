//! Idempotency keys, which make a write safe to retry where the server honours them.
//!
//! ```
//! use tower::ServiceBuilder;
//! use tower_steady::{IdempotencyKeyLayer, RetryLayer};
//!
//! // The key goes on above retry, so that every attempt carries the same one.
//! let stack = ServiceBuilder::new()
//!     .layer(IdempotencyKeyLayer::new().header("PayPal-Request-Id"))
//!     .layer(RetryLayer::new());
//! ```

mod layer;
mod service;

pub use layer::{IdempotencyKey, IdempotencyKeyLayer, ResponseFuture};
pub(crate) use service::KeyService;
