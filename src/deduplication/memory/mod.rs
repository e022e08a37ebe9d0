mod keys;

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use self::keys::{BYTES_PER_KEY, Entry, Keys};
use super::{Claim, Key, Record, Resolution, State, Store};
use crate::error::BoxError;

const DEFAULT_CAPACITY: usize = 256 << 20;
/// Expired keys dropped per write: more than are added, and too few to hold the lock for long.
const SWEEP: usize = 8;

/// A [`Store`] for one process, which forgets everything when that process ends. Clones share keys.
#[derive(Clone)]
pub struct MemoryStore {
    capacity: usize,
    keys: Arc<Mutex<Keys>>,
}

impl MemoryStore {
    /// A store with the default capacity.
    pub fn new() -> Self {
        Self::with_capacity(DEFAULT_CAPACITY)
    }

    /// A store whose keys and answers take up at most this many bytes.
    ///
    /// To stay within that it drops the oldest answers and keeps their keys, so a repeat of one gets
    /// "outcome unknown" and is not run. New keys are refused only once keys alone fill the store, at
    /// about 250 bytes each.
    ///
    /// # Panics
    ///
    /// If `bytes` is too few for a single key.
    #[track_caller]
    pub fn with_capacity(bytes: usize) -> Self {
        assert!(
            bytes >= BYTES_PER_KEY,
            "`with_capacity` counts bytes, and one key takes {BYTES_PER_KEY}"
        );
        Self {
            capacity: bytes,
            keys: Arc::default(),
        }
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore")
            .field("capacity", &self.capacity)
            .finish_non_exhaustive()
    }
}

impl Store for MemoryStore {
    async fn write(
        &self,
        key: &Key,
        claim: &Claim,
        state: &State,
    ) -> Result<Option<Record>, BoxError> {
        let now = Instant::now();
        let mut keys = self.keys.lock();
        for _ in 0..SWEEP {
            if !keys.drop_one_expired(now) {
                break;
            }
        }
        match keys.get(key, now) {
            Some(entry) if entry.is_held_by(claim) => {}
            Some(entry) => return Ok(Some(entry.record(now))),
            None => {
                while keys.key_bytes() + BYTES_PER_KEY > self.capacity {
                    if !keys.drop_one_expired(now) {
                        return Err("the memory store is full".into());
                    }
                }
            }
        }
        keys.put(*key, Entry::new(claim, state, now), self.capacity);
        Ok(None)
    }

    async fn release(&self, key: &Key, claim: &Claim) -> Result<(), BoxError> {
        let mut keys = self.keys.lock();
        if (keys.get(key, Instant::now())).is_some_and(|entry| entry.is_held_by(claim)) {
            keys.remove(key);
        }
        Ok(())
    }

    async fn resolve(&self, key: &Key, resolution: Resolution) -> Result<bool, BoxError> {
        let now = Instant::now();
        let mut keys = self.keys.lock();
        let unknown =
            (keys.get(key, now)).is_some_and(|entry| entry.record(now).state == State::Unknown);
        if unknown
            && let (Some(entry), Resolution::Answered(answer)) = (keys.remove(key), resolution)
        {
            keys.put(*key, entry.with_answer(answer), self.capacity);
        }
        Ok(unknown)
    }
}
