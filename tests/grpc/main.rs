//! Generated tonic clients over real sockets.

#[path = "../support/shop/mod.rs"]
mod shop;
