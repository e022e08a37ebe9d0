//! The frame that every layer runs in.
//!
//! A layer's logic is a [`Stage`]: an `async fn` that gets the [`Call`], the request and the
//! [`Next`] step. Alone, a layer's next step is [`Upstream`], which talks to the inner service. The
//! preset chains the same stages, so the whole stack shares one future, one timer and one verdict.

mod call;
mod context;
mod embargo;
mod exchange;
mod finish;
mod inner;
mod key;
mod limits;
mod outcome;
mod packed;
mod redirect;
mod repeat;
mod request;
mod service;
mod shared;
mod stage;
mod timer;
mod upstream;

pub(crate) use call::Call;
pub(crate) use context::{Context, FailureScope, Queue, Reached, queued};
pub(crate) use embargo::Embargo;
pub(crate) use inner::Inner;
pub(crate) use key::HonouredKey;
pub(crate) use limits::{Limit, Limits};
pub(crate) use outcome::{Outcome, Paced};
pub(crate) use packed::PackedHeaders;
pub(crate) use redirect::Watch;
#[cfg(feature = "reqwest")]
pub(crate) use redirect::{RedirectDetector, WatchedParts};
pub(crate) use repeat::RepeatRules;
pub(crate) use repeat::repeat_setters;
pub(crate) use request::{Outbound, Spare};
pub use service::{CloneService, ResponseFuture};
pub(crate) use service::{Pipeline, Wrapped, middleware};
pub(crate) use shared::{Naming, Shared, Slot, shared_setters};
pub(crate) use stage::{Next, Stage, Then};
pub(crate) use upstream::Upstream;
