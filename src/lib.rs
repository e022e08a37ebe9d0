// The README's first sample needs reqwest, so only then is it a doctest.
#![cfg_attr(any(feature = "reqwest", not(doctest)), doc = include_str!("../README.md"))]
#![forbid(unsafe_code)]
// Marks each item with the feature that it needs. Only docs.rs, which runs nightly, sets this cfg.
#![cfg_attr(docsrs, feature(doc_cfg))]

// The shared vocabulary.
mod body;
mod budget;
mod call;
mod check;
pub mod classify;
mod clock;
mod credential;
mod dependency;
mod error;
#[cfg(feature = "redis")]
mod fleet;
mod grpc;
mod header;
mod jitter;
mod key_by;
mod policy;
mod provider;
mod quota;
mod report;
mod route;
mod service;
mod state;
mod target;
pub mod telemetry;

// The layers. None imports another.
pub mod circuit_breaker;
pub mod concurrency_limit;
#[cfg(feature = "deduplication")]
pub mod deduplication;
pub mod fallback;
pub mod hedge;
pub mod idempotency;
pub mod rate_limit;
pub mod retry;
pub mod shutdown;
pub mod timeout;
pub mod token;

// What is composed of them.
pub mod pool;
mod stack;

// Edges to other crates, and the test kit.
mod integration;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(feature = "testing")]
pub mod testing;

#[cfg(doctest)]
mod manual;

pub use body::{Body, Replay, ReplayBody, ResponseBody};
pub use budget::Budget;
pub use call::CallInfo;
pub use circuit_breaker::{CircuitBreakerHandle, CircuitBreakerLayer};
pub use concurrency_limit::ConcurrencyLimitLayer;
#[cfg(feature = "deduplication")]
pub use deduplication::DeduplicationLayer;
pub use dependency::Dependency;
pub use error::{BoxError, Error, ErrorKind, Phase};
pub use fallback::{Failover, FallbackLayer};
pub use hedge::HedgeLayer;
pub use idempotency::IdempotencyKeyLayer;
pub use integration::{Inbound, InboundLayer};
#[cfg(feature = "reqwest")]
pub use integration::{RedirectsOff, ReqwestService, ResumeDownloads};
pub use policy::{Deadline, DidNotAct, Priority, RequestPolicy};
pub use pool::{Member, Pool};
pub use rate_limit::{Cost, Rate, RateLimitLayer};
pub use report::{Report, ReportExt, StopReason};
pub use retry::{Backoff, Jitter, RetryLayer};
pub use service::{CloneService, RequestBodyFor};
pub use shutdown::ShutdownLayer;
pub use stack::{Resilience, ResilienceLayer, ResponseFuture, Route};
pub use target::Client;
pub use telemetry::CircuitState;
pub use timeout::{ConnectTimeoutLayer, TimeoutLayer};
pub use token::{Token, TokenLayer};

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
