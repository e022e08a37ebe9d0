//! A fixed sample of the scenarios that `cargo bench --bench harm` draws.

#[path = "../../benches/common/message.rs"]
mod message;
#[path = "../../benches/harm/parallel.rs"]
mod parallel;
#[path = "../../benches/harm/scenario/mod.rs"]
mod scenario;
#[expect(dead_code, reason = "the times of requests are for the benchmark")]
#[path = "../../benches/harm/simulation/mod.rs"]
mod simulation;
#[path = "../../benches/harm/survey.rs"]
mod survey;
#[path = "../../benches/common/table.rs"]
mod table;
#[path = "../../benches/harm/verdict.rs"]
mod verdict;

mod rules;
mod sample;
