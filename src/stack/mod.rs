//! The layers composed in the right order.

#[cfg(feature = "serde")]
mod config;
mod layer;
#[cfg(feature = "llm")]
mod llm;
mod service;

pub use layer::ResilienceLayer;
pub use service::{Resilience, ResponseFuture};
