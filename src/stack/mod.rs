//! The layers composed in the right order.

mod layer;
mod llm;
mod serve;

pub use layer::ResilienceLayer;
pub use serve::Resilience;
