use std::hash::Hash;

use http::request::Parts;

use crate::dependency::fingerprint;
#[cfg(feature = "redis")]
use crate::fleet::Name;

/// The user's function that tells requests apart.
pub(crate) trait KeyBy: Send + Sync {
    /// Quick, and good within this process.
    fn fingerprint(&self, head: &Parts) -> u64;

    /// The same in every process.
    #[cfg(feature = "redis")]
    fn name(&self, head: &Parts) -> Name;
}

impl<F: Fn(&Parts) -> K + Send + Sync, K: Hash> KeyBy for F {
    fn fingerprint(&self, head: &Parts) -> u64 {
        fingerprint(self(head))
    }

    #[cfg(feature = "redis")]
    fn name(&self, head: &Parts) -> Name {
        Name::of_key(self(head))
    }
}
