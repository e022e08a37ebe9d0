//! The five layers, the preset and the test kit, through the public API.

#[path = "../support/mod.rs"]
mod support;

mod fixtures;
mod peers;

mod agreement;
mod backoff;
mod breaker_breaks;
mod breaker_handle;
mod breaker_probes;
mod breaker_trips;
mod buffered;
mod classify;
mod contract;
mod events;
mod giving_up;
mod keys;
mod kit;
mod lower_layers;
mod own_layers;
mod rate_limit;
mod redirects;
mod replacing;
mod replay;
mod safety;
mod server_delay;
mod settings;
mod sockets;
mod stacking;
mod timeouts;
mod timers;
