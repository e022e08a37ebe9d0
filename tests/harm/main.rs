//! The defaults do no harm: in workloads that invite it, and in a fixed sample of the scenarios
//! that `cargo bench --bench harm` draws.

#[path = "../../benches/common/message.rs"]
mod message;
#[path = "../../benches/harm/parallel.rs"]
mod parallel;
#[path = "../../benches/harm/scenario/mod.rs"]
mod scenario;
#[expect(dead_code, reason = "the times of requests are for the benchmark")]
#[path = "../../benches/harm/simulation/mod.rs"]
mod simulation;
#[path = "../support/mod.rs"]
mod support;
#[path = "../../benches/harm/survey.rs"]
mod survey;
#[path = "../../benches/common/table.rs"]
mod table;
#[path = "../../benches/harm/verdict.rs"]
mod verdict;

mod bad_jobs;
mod deadlines;
mod failing_at_once;
mod flapping;
mod misleading;
mod nesting;
mod outages;
mod own_layer;
mod proxy;
mod queues;
mod rules;
mod sample;
mod sockets;
mod throttling;
mod token_quotas;
mod workload;
