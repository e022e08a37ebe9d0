//! The preset for OpenAI-compatible and Anthropic APIs.

use std::time::Duration;

use super::layer::ResilienceLayer;
use crate::timeout::TimeoutLayer;

impl ResilienceLayer {
    /// The preset for OpenAI-compatible and Anthropic APIs.
    pub fn llm() -> Self {
        Self::new()
            .repeatable()
            .timeout(TimeoutLayer::with_defaults(
                Duration::from_secs(600),
                Duration::from_secs(300),
            ))
    }
}
