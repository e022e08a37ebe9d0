//! Concurrency limits, hedging and fallback.

mod adaptive;
mod concurrency;
mod fallback;
mod hedging;
mod slot_handover;
#[path = "../support/mod.rs"]
mod support;
