//! What callers and the upstream live through under the default settings, in paused time.

#[path = "../../benches/common/message.rs"]
mod message;
#[expect(dead_code, reason = "the quota scenario is for the benchmark")]
#[path = "../../benches/outcomes/scenario/mod.rs"]
mod scenario;
#[path = "../support/mod.rs"]
mod support;

mod crowd;
mod faults;
mod quiet;
