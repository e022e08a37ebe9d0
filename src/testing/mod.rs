//! A scripted upstream and fault injection, for testing recovery paths.
//!
//! An [`Upstream`] answers with the [`Reply`] values of its script and records what it received.
//! It is a `Service`, so it can stand in for an HTTP client, under Tokio's paused clock too:
//!
//! ```
//! use tower::ServiceExt;
//! use tower_steady::testing::{Reply, Upstream};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let upstream = Upstream::new([
//!     Reply::status(429).header("retry-after", "2"),
//!     Reply::lose_answer(),
//!     Reply::ok().body("done"),
//! ]);
//! let call = || upstream.clone().oneshot(http::Request::new(String::new()));
//!
//! assert_eq!(call().await?.status(), 429);
//! assert!(call().await.is_err());
//! assert_eq!(call().await?.status(), 200);
//! assert_eq!(upstream.request_count(), 3);
//! assert_eq!(upstream.processed_count(), 2);
//! # Ok(()) }
//! ```
//!
//! [`Upstream::serve`] plays the same script on a loopback socket, and [`FaultLayer`] mixes the
//! same replies at random into the answers of any other service.

mod body;
mod fault;
mod inject;
mod received;
mod reply;
mod server;
#[cfg(feature = "deduplication")]
mod store;
mod upstream;

pub use crate::jitter::seed_jitter;
pub use body::ReplyBody;
pub use inject::{FaultLayer, Faulty};
pub use received::Received;
pub use reply::Reply;
pub use server::Server;
#[cfg(feature = "deduplication")]
pub use store::check_store;
pub use upstream::Upstream;
