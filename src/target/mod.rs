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
