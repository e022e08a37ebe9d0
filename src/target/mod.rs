//! Another service that can take a request, and how to address the request to it. Failover and
//! pools share this.

mod address;
mod client;
mod credentials;
mod setters;

pub(crate) use address::Address;
pub(crate) use client::AnyService;
pub use client::Client;
#[cfg(any(feature = "reqwest", feature = "tonic"))]
pub(crate) use client::Sealed;
pub(crate) use setters::address_setters;

/// How long a service whose credential was refused is passed over.
pub(crate) const SET_ASIDE_FOR: std::time::Duration = std::time::Duration::from_secs(30);
