//! Shares idempotency keys and rate limits between processes, through Redis or Valkey.
//!
//! ```no_run
//! use tower_steady::redis::{Fleet, RedisStore};
//! use tower_steady::{DeduplicationLayer, RateLimitLayer};
//!
//! # async fn example() -> Result<(), tower_steady::BoxError> {
//! let redis = redis::Client::open("redis://127.0.0.1")?.get_connection_manager().await?;
//!
//! let deduplication = DeduplicationLayer::new(|request| request.headers.get("x-api-key").cloned())
//!     .store(RedisStore::new(redis.clone()).await?);
//! let limit = RateLimitLayer::per_second(500).fleet(Fleet::redis(redis, "geocoder"));
//! # Ok(())
//! # }
//! ```
//!
//! Give them a connection that reconnects by itself: a `ConnectionManager` for one server, or a
//! `ClusterConnection`. Every operation is one script on one key, so it suits Redis Cluster.

mod connection;
mod ledger;
mod store;

pub use crate::rate_limit::fleet::Fleet;
pub use store::RedisStore;
