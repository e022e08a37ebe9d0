//! The preset from configuration files.

#![cfg(feature = "serde")]

#[path = "../support/mod.rs"]
mod support;

mod behaviour;
mod errors;
mod overrides;
mod samples;

use tower_steady::ResilienceLayer;

#[track_caller]
fn load(toml: &str) -> ResilienceLayer {
    toml::from_str(toml).unwrap_or_else(|error| panic!("{error}"))
}

/// `Debug` shows every setting that is not a function.
#[track_caller]
fn assert_same(read: &ResilienceLayer, built: &ResilienceLayer) {
    assert_eq!(format!("{read:?}"), format!("{built:?}"));
}
