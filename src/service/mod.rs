//! The Tower services from which each layer's public service is composed.
//!
//! A public service is a [`Scope`] around the layer's own service around an [`Attempt`]. The scope
//! starts and finishes the [call](crate::call), and the attempt times and classifies the inner
//! service. Where two layers are stacked directly, they [share a call](join): the upper one's
//! attempt and the lower one's scope only pass the request on.

mod attempt;
mod boxed;
mod gate;
mod gated;
mod inner;
mod join;
mod macros;
mod scope;

pub(crate) use attempt::{Attempt, AttemptFuture};
#[cfg(feature = "reqwest")]
pub(crate) use attempt::{RedirectDetector, WatchedParts};
pub(crate) use boxed::Boxed;
pub(crate) use gate::{Admission, Gate};
pub(crate) use gated::{GateFuture, Gated, is_held};
pub use inner::{CloneService, RequestBodyFor};
pub(crate) use inner::{Inner, Next, always_ready};
pub(crate) use join::Position;
pub(crate) use macros::{accessors, boxed_future, middleware};
pub(crate) use scope::{Scope, ScopeFuture, begin, send};
