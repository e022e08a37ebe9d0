//! Staying inside quotas that the client was not told, and calling LLM APIs.

#[path = "../support/mod.rs"]
mod support;

mod advertised;
mod github;
mod limits;
mod llm;
mod llm_streams;
mod nginx;
mod outcomes;
mod pauses;
mod provider;
mod strays;
mod workload;
