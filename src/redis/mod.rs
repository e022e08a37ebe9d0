//! Shares idempotency keys and rate limits between processes, through Redis or Valkey.
//!
//! ```no_run
//! use tower_steady::redis::{Connection, Fleet, RedisStore};
//! use tower_steady::{DeduplicationLayer, RateLimitLayer};
//!
//! # async fn example() -> Result<(), tower_steady::BoxError> {
//! let redis = Connection::new(redis::Client::open("redis://127.0.0.1")?);
//!
//! let deduplication = DeduplicationLayer::new(|request| request.headers.get("x-api-key").cloned())
//!     .store(RedisStore::new(redis.clone()).await?);
//! let limit = RateLimitLayer::per_second(500).fleet(Fleet::redis(redis, "geocoder"));
//! # Ok(())
//! # }
//! ```
//!
//! Give them a [`Connection`] for one endpoint, or the `redis` crate's `ClusterConnection`. Every
//! operation is one script on one key, so it suits Redis Cluster. `RedisStore` also needs the
//! `deduplication` feature, which is on by default.

mod connection;
#[cfg(feature = "deduplication")]
mod durability;
mod fleet;
mod script;
#[cfg(feature = "deduplication")]
mod store;

pub use crate::fleet::Fleet;
pub use connection::Connection;
#[cfg(feature = "deduplication")]
pub use store::RedisStore;
