use std::hash::{Hash, Hasher};

use sha2::{Digest, Sha256};

use crate::dependency::Dependency;

/// What every process calls one bucket or pause. It is a digest, so it shows no credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Name(pub(crate) [u8; 32]);

impl Name {
    pub(crate) fn of(value: impl Hash) -> Self {
        let mut hasher = SameEverywhere(Sha256::new());
        value.hash(&mut hasher);
        Self(hasher.0.finalize().into())
    }

    /// Dependencies that show no host have one name, since processes number them differently.
    pub(crate) fn of_dependency(dependency: &Dependency) -> Self {
        if dependency.is_anonymous() {
            Self::of(())
        } else {
            Self::of(dependency.to_string())
        }
    }
}

/// Unlike the hashers of maps, this has no seed.
struct SameEverywhere(Sha256);

impl Hasher for SameEverywhere {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn write_usize(&mut self, length: usize) {
        self.write_u64(length as u64);
    }

    fn finish(&self) -> u64 {
        let digest = self.0.clone().finalize();
        digest
            .iter()
            .fold(0, |hash, &byte| hash << 8 | u64::from(byte))
    }
}
