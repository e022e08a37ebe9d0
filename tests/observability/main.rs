//! What the layers report, and what they must keep to themselves.

#![cfg(feature = "metrics")]

#[path = "../support/mod.rs"]
mod support;

mod capture;
mod hook;
mod metrics;
#[cfg(all(feature = "axum", feature = "reqwest", feature = "tonic"))]
mod secrets;
mod spans;
