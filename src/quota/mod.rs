//! Keeps calls within the quota that the server allows, as its headers and refusals reveal it.
//!
//! A [`consumer`] holds the quotas of one credential. Its [`scope`] says which routes and
//! [`paths`] share a [`partition`], and each partition has a queue and a [`pacer`].

mod advertised;
mod consumer;
#[cfg(feature = "redis")]
mod fleet;
#[cfg(feature = "redis")]
mod fleet_pauses;
mod gate;
mod members;
mod pacer;
mod partition;
mod paths;
mod scope;
mod wait;

pub use advertised::Quota;
#[cfg(feature = "redis")]
pub(crate) use fleet_pauses::Pauses;
pub(crate) use gate::QuotaGate;
