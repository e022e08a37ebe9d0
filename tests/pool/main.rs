//! Pools of replicas, keys and providers.

#[path = "../quota/one_per.rs"]
mod one_per;
#[expect(dead_code, reason = "the draws about one call are for the harm judge")]
#[path = "../../benches/harm/scenario/random.rs"]
mod random;
#[cfg(feature = "tonic")]
#[path = "../support/replica.rs"]
mod replica;
#[cfg(feature = "tonic")]
#[path = "../support/shop/mod.rs"]
mod shop;
#[expect(dead_code, reason = "the peers are for the benchmark")]
#[path = "../../benches/pools/simulation/mod.rs"]
mod simulation;
#[path = "../support/mod.rs"]
mod support;

mod addressing;
mod credentials;
mod fixtures;
#[cfg(feature = "tonic")]
mod grpc;
mod membership;
mod picks;
mod quotas;
mod readiness;
mod repeats;
#[cfg(feature = "reqwest")]
mod reqwest_clients;
mod targets;
