//! What the layers know about the call that they are serving.
//!
//! The outermost layer makes a [`Call`] and sets it as the [current](with) one around each poll, as
//! Tokio does with task-locals. Layers that are stacked directly on each other share it. Below
//! another crate's layer a new, nested `Call` starts, which inherits the deadline and the
//! idempotency key.

mod context;
mod current;
mod finish;
mod info;
mod limits;
mod outcome;
mod packed;
mod pool;
mod repeat;
mod request;
mod resource;
mod resumption;
mod settings;
mod state;
mod visits;
mod wait;

pub(crate) use context::{Context, FailureScope, Reached, WaitKind};
pub(crate) use current::{OwnedCall, try_with, with};
pub use info::CallInfo;
pub(crate) use limits::{AttemptClock, Limit, Limits};
pub(crate) use outcome::{CallResult, Outcome, cause_of, report_of};
pub(crate) use pool::{Pool, Recycle, Recycled, recycle_boxes_of};
pub(crate) use repeat::{RepeatRules, repeat_setters};
pub(crate) use request::{Outgoing, RequestCopy};
pub(crate) use resource::Resource;
pub(crate) use resumption::Resumption;
pub(crate) use settings::{Naming, Shared, Slot, shared_setters};
pub(crate) use state::{Attempts, Call, FinalCheck, Watch, WriteBelow};
pub(crate) use visits::Visit;
pub(crate) use wait::{record_wait, time_answer, wait_in, wait_within};
