//! Generated tonic clients over real sockets, plain and TLS.

#![cfg(feature = "tonic")]

mod breaker;
mod deadlines;
mod errors;
mod failover;
mod reports;
mod retries;
mod script;
#[path = "../support/shop/mod.rs"]
mod shop;
mod stacks;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod wire;
