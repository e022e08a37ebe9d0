//! Makes a server honour `Idempotency-Key`: the handler runs at most once per key, and a repeat gets
//! the first answer again.
//!
//! ```
//! use axum::{Router, body::Body, http::Request, routing::post};
//! use tower::ServiceExt;
//! use tower_steady::DeduplicationLayer;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower_steady::BoxError> {
//! let app = Router::new()
//!     .route("/charges", post(async || "charged"))
//!     // Say who is calling, so that one caller never reads another's answer.
//!     .layer(DeduplicationLayer::new(|request| request.headers.get("x-api-key").cloned()));
//!
//! let charge = || {
//!     Request::post("/charges")
//!         .header("x-api-key", "sk_test_1")
//!         .header("idempotency-key", "order-17")
//!         .body(Body::empty())
//! };
//! app.clone().oneshot(charge()?).await?;
//! let repeat = app.oneshot(charge()?).await?;
//! assert_eq!(repeat.headers()["idempotent-replayed"], "true");
//! # Ok(())
//! # }
//! ```
//!
//! Call [`DeduplicationLayer::drain`] before the process ends, so that no handler is cut short.
//! Keys live in a [`Store`]: a [`MemoryStore`] by default, or Redis for a fleet (feature `redis`).

mod answer;
mod buffer;
mod content;
mod fingerprint;
mod headers;
mod key;
mod layer;
mod lease;
mod memory;
mod problem;
mod recording;
mod relay;
mod request;
mod run;
mod service;
mod store;

pub use answer::Answer;
pub use key::Key;
pub use layer::DeduplicationLayer;
pub use memory::MemoryStore;
pub use service::Deduplication;
pub use store::{Claim, Record, Resolution, State, Store};
