//! The whole stack under random faults and long runs. See docs/stress.md.

#[path = "../support/mod.rs"]
mod support;

mod found;
mod simulation;
mod size;
