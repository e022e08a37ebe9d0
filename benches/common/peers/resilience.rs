//! tower-resilience. Every name is empty, which spares it an allocation for each event.

use std::time::Duration;

use tower::{BoxError, Layer, ServiceExt};
use tower_resilience::circuitbreaker::CircuitBreakerLayer;
use tower_resilience::ratelimiter::RateLimiterLayer;
use tower_resilience::retry::RetryLayer;
use tower_resilience::timelimiter::TimeLimiterLayer;

use super::{Peer, deserves_retry, is_failure};

pub fn timeout(limit: Duration, inner: impl Peer) -> impl Peer {
    let layer = TimeLimiterLayer::builder().name("").timeout_duration(limit);
    layer.build().layer(inner).map_err(BoxError::from)
}

pub fn retry(inner: impl Peer) -> impl Peer {
    let layer = RetryLayer::builder()
        .name("")
        .retry_on_response(deserves_retry);
    layer.build().layer(inner)
}

pub fn breaker(inner: impl Peer) -> impl Peer {
    let layer = CircuitBreakerLayer::builder()
        .name("")
        .failure_classifier(is_failure::<BoxError>);
    layer.build().unwrap().layer(inner).map_err(BoxError::from)
}

pub fn rate_limit(per_second: u32, inner: impl Peer) -> impl Peer {
    let layer = RateLimiterLayer::per_second(per_second as usize).name("");
    layer.build().unwrap().layer(inner).map_err(BoxError::from)
}
