//! Stops calling a dependency that is down, and notices quickly when it is back.
//!
//! ```
//! use std::time::Duration;
//! use tower_steady::{CircuitBreakerLayer, CircuitState};
//!
//! let layer = CircuitBreakerLayer::new()
//!     .consecutive_failures(5)
//!     .open_for(Duration::from_secs(30))
//!     .probes(3)
//!     .close_after(2);
//!
//! let billing = layer.handle().dependency("https://billing.example.com");
//! billing.force_open();
//! assert_eq!(billing.state(), CircuitState::Open);
//! ```

mod callers;
mod circuit;
mod failure_time;
mod gate;
mod handle;
mod layer;
mod machine;
mod member;
mod outage;
mod recovery;
mod routes;
mod rules;
mod trip;
mod wait;
mod window;

pub use circuit::{CircuitCounts, StateChange};
pub use handle::{CircuitBreakerHandle, CircuitStatus, StateChanges};
pub use layer::{CircuitBreaker, CircuitBreakerLayer, ResponseFuture};
pub(crate) use member::MemberCircuit;
