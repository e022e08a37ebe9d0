//! The five layers, the preset and the test kit, through the public API.

#[path = "../support/mod.rs"]
mod support;

mod kit;
