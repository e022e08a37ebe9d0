//! axum, tonic and hyper servers over real sockets: their outbound calls and their inbound limits.

#![cfg(all(feature = "axum", feature = "reqwest", feature = "tonic"))]

#[path = "../support/shop/mod.rs"]
mod shop;
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/reqwest_wire.rs"]
mod wire;

mod app;
mod inbound_breaker;
mod inbound_grpc;
mod inbound_limits;
mod inbound_timeouts;
mod nested;
mod outbound;
mod passing_on;
mod plain_hyper;
