//! Containers for the state that calls share.

mod answer_time;
mod counters;
mod derived;
mod keyed;
mod queue;
mod refusal_burst;
pub(crate) mod shutdown;
mod summarized;
mod sync;
mod turns;
mod waiters;

pub(crate) use counters::Counters;
pub(crate) use derived::Derived;
pub(crate) use keyed::{Evictable, Keyed};
pub(crate) use queue::{Limiter, QueueLimits, Refusal, WaitQueue};
pub(crate) use refusal_burst::RefusalBurst;
pub(crate) use summarized::{Summarize, Summarized};
pub(crate) use turns::ByPriority;
