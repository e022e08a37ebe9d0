use std::fmt;
use std::time::Duration;

use super::{Answer, Key};
use crate::error::BoxError;

/// Where keys and their answers are kept.
///
/// Each method must be atomic across everything that shares the store, and safe to repeat, since a
/// reply can be lost. A store never drops a key before it expires. One that is full returns an error,
/// or makes room by turning old answers into [`State::Unknown`].
/// Check your own with `testing::check_store` (feature `testing`).
pub trait Store: Send + Sync + 'static {
    /// Sets the state of `key` if it is vacant, or if this claim's owner last wrote
    /// [`State::Running`] to it (even if that lease has lapsed), and returns `None`. Otherwise changes
    /// nothing and returns the existing record.
    ///
    /// `Running` reads as [`State::Unknown`] once [`Claim::lease`] has passed by the store's clock.
    /// The key becomes vacant [`Claim::lifetime`] after the last write.
    fn write(
        &self,
        key: &Key,
        claim: &Claim,
        state: &State,
    ) -> impl Future<Output = Result<Option<Record>, BoxError>> + Send;

    /// Makes `key` vacant if this claim's owner last wrote [`State::Running`] to it.
    fn release(
        &self,
        key: &Key,
        claim: &Claim,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Settles a key whose outcome is unknown, once the application has found out what happened.
    ///
    /// Returns `false`, and changes nothing, if the key is vacant, running or answered.
    fn resolve(
        &self,
        key: &Key,
        resolution: Resolution,
    ) -> impl Future<Output = Result<bool, BoxError>> + Send;
}

/// One request's claim on a key.
#[derive(Clone)]
pub struct Claim {
    pub(crate) owner: [u8; 16],
    pub(crate) fingerprint: [u8; 32],
    pub(crate) lease: Duration,
    pub(crate) retention: Duration,
}

impl Claim {
    /// A random value that tells this request from every other, its repeats included.
    pub fn owner(&self) -> &[u8; 16] {
        &self.owner
    }

    /// A digest of the request's method, path, query and body.
    pub fn fingerprint(&self) -> &[u8; 32] {
        &self.fingerprint
    }

    /// How long [`State::Running`] stays valid without being written again.
    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// How long the key is kept after `state` is written. It outlasts the lease of a running key.
    pub fn lifetime(&self, state: &State) -> Duration {
        match state {
            State::Running => self.lease + self.retention,
            State::Unknown | State::Answered(_) => self.retention,
        }
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim")
            .field("lease", &self.lease)
            .field("retention", &self.retention)
            .finish_non_exhaustive()
    }
}

/// What a store holds for a key.
#[derive(Clone, PartialEq, Eq)]
pub struct Record {
    /// The [fingerprint](Claim::fingerprint) of the request that took the key.
    pub fingerprint: [u8; 32],
    /// How far that request got.
    pub state: State,
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("state", &self.state)
            .finish_non_exhaustive()
    }
}

/// How far the request that took a key got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// The handler is running.
    Running,
    /// The handler may have acted, but there is no answer to give.
    Unknown,
    /// The handler answered.
    Answered(Answer),
}

/// What the application found out about a key whose outcome was unknown.
#[derive(Clone, Debug)]
pub enum Resolution {
    /// Nothing happened, and nothing will: the next request with this key runs.
    DidNotAct,
    /// Repeats get this answer until the key expires.
    Answered(Answer),
}
