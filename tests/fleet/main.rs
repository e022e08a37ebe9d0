//! Deduplication on the server, and what a fleet shares through Redis.

#[path = "../support/mod.rs"]
mod support;

#[path = "../../examples/payments.rs"]
#[allow(dead_code, reason = "the tests call `start` in place of `main`")]
mod payments;

mod at_most_once;
mod bodies;
#[cfg(feature = "redis")]
mod charges;
#[cfg(feature = "redis")]
mod four_processes;
#[cfg(feature = "redis")]
mod limit_outage;
#[cfg(feature = "redis")]
mod limit_rules;
#[cfg(feature = "redis")]
mod pauses;
#[cfg(feature = "redis")]
mod process;
#[cfg(feature = "redis")]
mod redis_server;
#[cfg(feature = "redis")]
mod redis_store;
mod repeats;
mod shop;
mod wire;
mod with_other_layers;
