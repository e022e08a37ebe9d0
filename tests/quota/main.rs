//! Staying inside quotas that the client was not told, and calling LLM APIs.

#[cfg(feature = "reqwest")]
#[path = "../support/reqwest_wire.rs"]
mod reqwest_wire;
#[path = "../support/mod.rs"]
mod support;

mod advertised;
mod dialects;
mod github;
mod limit_req;
mod limits;
mod llm;
#[cfg(feature = "reqwest")]
mod llm_reqwest;
mod llm_streams;
mod nginx;
mod outcomes;
mod pauses;
mod provider;
mod strays;
mod workload;
