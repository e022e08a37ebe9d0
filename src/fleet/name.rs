//! The names of a fleet's keys. Processes of different builds must agree on them, so the bytes that
//! are digested are spelt out here, and must never change.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::dependency::Dependency;

/// What every process calls one bucket or pause. It is a digest, so it shows no credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Name(pub(crate) [u8; 32]);

impl Name {
    pub(crate) fn of(value: impl Encode) -> Self {
        let mut digest = Sha256::new();
        value.encode(&mut digest);
        Self(digest.finalize().into())
    }

    /// The name of a key of the user's, whose content only its `Hash` can reach.
    pub(crate) fn of_key(key: impl Hash) -> Self {
        let mut hasher = PortableHasher(Sha256::new());
        key.hash(&mut hasher);
        Self(hasher.0.finalize().into())
    }

    /// Dependencies with no name or host share one name, since their `ServiceId`s differ between
    /// processes.
    pub(crate) fn of_dependency(dependency: &Dependency) -> Self {
        if dependency.is_anonymous() {
            Self::of(())
        } else {
            Self::of(dependency.to_string())
        }
    }
}

/// A part of a name. Numbers are little-endian, and a length or count takes 8 bytes.
pub(crate) trait Encode {
    fn encode(&self, digest: &mut Sha256);
}

impl Encode for () {
    fn encode(&self, _: &mut Sha256) {}
}

impl Encode for usize {
    fn encode(&self, digest: &mut Sha256) {
        digest.update((*self as u64).to_le_bytes());
    }
}

impl Encode for Duration {
    fn encode(&self, digest: &mut Sha256) {
        digest.update(self.as_secs().to_le_bytes());
        digest.update(self.subsec_nanos().to_le_bytes());
    }
}

impl Encode for String {
    fn encode(&self, digest: &mut Sha256) {
        digest.update(self);
        // UTF-8 never has this byte, so it marks the end.
        digest.update([0xff]);
    }
}

impl Encode for &[u8] {
    fn encode(&self, digest: &mut Sha256) {
        self.len().encode(digest);
        digest.update(self);
    }
}

impl Encode for Name {
    fn encode(&self, digest: &mut Sha256) {
        self.0.as_slice().encode(digest);
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, digest: &mut Sha256) {
        self.len().encode(digest);
        self.iter().for_each(|item| item.encode(digest));
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self, digest: &mut Sha256) {
        usize::from(self.is_some()).encode(digest);
        self.iter().for_each(|item| item.encode(digest));
    }
}

impl<A: Encode, B: Encode> Encode for (A, B) {
    fn encode(&self, digest: &mut Sha256) {
        self.0.encode(digest);
        self.1.encode(digest);
    }
}

impl<A: Encode, B: Encode, C: Encode> Encode for (A, B, C) {
    fn encode(&self, digest: &mut Sha256) {
        self.0.encode(digest);
        self.1.encode(digest);
        self.2.encode(digest);
    }
}

/// Has no seed, and writes numbers in one width and byte order on every platform.
struct PortableHasher(Sha256);

/// `Hasher` passes signed numbers on to these.
macro_rules! little_endian {
    ($($method:ident: $number:ty),*) => {$(
        fn $method(&mut self, number: $number) {
            self.0.update(number.to_le_bytes());
        }
    )*};
}

impl Hasher for PortableHasher {
    little_endian!(write_u16: u16, write_u32: u32, write_u64: u64, write_u128: u128);

    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn write_usize(&mut self, number: usize) {
        self.write_u64(number as u64);
    }

    fn write_isize(&mut self, number: isize) {
        self.write_i64(number as i64);
    }

    fn finish(&self) -> u64 {
        let digest = self.0.clone().finalize();
        digest
            .iter()
            .fold(0, |hash, &byte| hash << 8 | u64::from(byte))
    }
}
