//! The preset from configuration files.

#![cfg(feature = "serde")]

#[path = "../support/mod.rs"]
mod support;

mod behaviour;
mod errors;
mod fields;
mod overrides;
mod samples;
mod trace;

use tower_steady::ResilienceLayer;

#[track_caller]
fn load(toml: &str) -> ResilienceLayer {
    toml::from_str(toml).unwrap_or_else(|error| panic!("{error}"))
}
