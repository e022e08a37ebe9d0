//! Containers for the state that calls share.

mod counters;
mod keyed;
mod line;
mod summarized;
mod sync;
mod waiters;

pub(crate) use counters::Counters;
pub(crate) use keyed::{Evictable, Keyed};
pub(crate) use line::{Line, Meter, Patience, Refusal};
pub(crate) use summarized::{Summarize, Summarized};
