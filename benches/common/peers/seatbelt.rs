//! seatbelt as Tower middleware, with telemetry off and its one-circuit fast path.

use std::time::Duration;

use seatbelt::breaker::Breaker;
use seatbelt::retry::Retry;
use seatbelt::timeout::Timeout;
use seatbelt::{RecoveryInfo, ResilienceContext};
use tick::Clock;
use tower::{BoxError, Layer};

use super::{Peer, deserves_retry, is_failure, is_throttled};
use crate::message::{Request, Response};

type Outcome = Result<Response, BoxError>;

/// Makes layers that share one clock.
pub struct Seatbelt(ResilienceContext<Request, Outcome>);

impl Seatbelt {
    /// Spawns the clock's task, so it needs a runtime.
    pub fn new() -> Self {
        Self(ResilienceContext::new(Clock::new_tokio()))
    }

    pub fn timeout<S: Peer>(&self, limit: Duration, inner: S) -> impl Peer + use<S> {
        let layer = Timeout::layer("timeout", &self.0).timeout(limit);
        layer.timeout_error(|_| "timed out".into()).layer(inner)
    }

    /// Waits a second after a 429, since its default delays are far shorter than a quota's window.
    pub fn retry<S: Peer>(&self, inner: S) -> impl Peer + use<S> {
        let layer = Retry::layer("retry", &self.0).clone_input();
        let layer = layer.recovery_with(|outcome: &Outcome, _| match outcome {
            Ok(response) if !deserves_retry(response) => RecoveryInfo::never(),
            Ok(response) if is_throttled(response) => {
                RecoveryInfo::retry().delay(Duration::from_secs(1))
            }
            _ => RecoveryInfo::retry(),
        });
        layer.layer(inner)
    }

    pub fn breaker<S: Peer>(&self, inner: S) -> impl Peer + use<S> {
        let layer = Breaker::layer("breaker", &self.0).recovery_with(|outcome: &Outcome, _| {
            if is_failure(outcome) {
                RecoveryInfo::retry()
            } else {
                RecoveryInfo::never()
            }
        });
        layer
            .rejected_input_error(|_, _| "circuit open".into())
            .layer(inner)
    }
}
