//! Servers that others wrote. Each test starts and stops its own on loopback.
//!
//! Run with `cargo test --all-features --test interop -- --ignored`.

#![cfg(all(unix, feature = "tonic"))]

mod grpcio;
mod load;
mod nginx;
mod programs;
#[path = "../support/shop/mod.rs"]
mod shop;
#[path = "../support/mod.rs"]
mod support;
