//! The layers composed in the right order.

#[cfg(feature = "serde")]
mod config;
mod layer;
#[cfg(feature = "llm")]
mod llm;
mod serve;

pub use layer::ResilienceLayer;
pub use serve::Resilience;
