//! The preset for OpenAI-compatible and Anthropic APIs.

mod classifier;
mod failure;
mod opening;

use std::time::Duration;

use self::classifier::LlmClassifier;
use super::layer::ResilienceLayer;
use crate::timeout::TimeoutLayer;

/// What the providers' own SDKs allow for an answer that is not streamed.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(600);
/// A reasoning model can be silent for minutes in the middle of a stream.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

impl ResilienceLayer {
    /// The preset for OpenAI-compatible and Anthropic APIs. It differs from [`new`](Self::new) in
    /// that:
    ///
    /// - every request is repeatable, POSTs included;
    /// - the timeouts suit answers that take minutes;
    /// - a 429 that no wait will cure, such as for want of credit, is returned at once;
    /// - an overload error in an event stream is retried if no content came before it.
    ///
    /// ```
    /// use tower::{Layer, ServiceExt};
    /// use tower_steady::ResilienceLayer;
    /// use tower_steady::testing::Upstream;
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), tower_steady::BoxError> {
    /// let client = ResilienceLayer::llm().layer(Upstream::new([529, 200]));
    /// let request = http::Request::post("https://example.com/v1/messages").body(String::new())?;
    /// assert_eq!(client.oneshot(request).await?.status(), 200);
    /// # Ok(()) }
    /// ```
    pub fn llm() -> Self {
        Self::new()
            .repeatable()
            .timeout(TimeoutLayer::with_defaults(ATTEMPT_TIMEOUT, IDLE_TIMEOUT))
            .response_classifier(LlmClassifier)
    }
}
