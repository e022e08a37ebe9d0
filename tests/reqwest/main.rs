//! Real reqwest clients over real sockets, on HTTP/1.1 and HTTP/2, with and without TLS.

#![cfg(feature = "reqwest")]

#[path = "../support/mod.rs"]
mod support;
#[path = "../support/reqwest_wire.rs"]
mod wire;

mod bodies;
mod errors;
mod failover;
mod layers;
mod redirects;
mod retries;
mod scene;
mod service;
mod timeouts;
