//! Concurrency limits, hedging and fallback.

mod adaptive;
mod concurrency;
mod fallback;
mod hedging;
#[path = "../support/mod.rs"]
mod support;
