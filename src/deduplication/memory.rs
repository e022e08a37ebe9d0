use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Claim, Key, Record, Resolution, State, Store};
use crate::error::BoxError;

const DEFAULT_CAPACITY: usize = 256 << 20;
/// What a key takes besides its answer: a place in each tree, whose nodes are about two thirds full,
/// and the answer's reference count.
const BYTES_PER_KEY: usize = (size_of::<(Key, Entry)>() + size_of::<(Instant, Key)>()) * 3 / 2 + 32;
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

    /// A store that refuses new keys once its keys and answers take up this many bytes. Handlers that
    /// are running by then still get their answers stored.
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
                while keys.bytes + BYTES_PER_KEY > self.capacity {
                    if !keys.drop_one_expired(now) {
                        return Err("the memory store is full".into());
                    }
                }
            }
        }
        let entry = Entry {
            owner: *claim.owner(),
            fingerprint: *claim.fingerprint(),
            state: state.clone(),
            lease_ends: now + claim.lease(),
            expires: now + claim.lifetime(state),
        };
        keys.insert(*key, entry);
        Ok(None)
    }

    async fn release(&self, key: &Key, claim: &Claim) -> Result<(), BoxError> {
        let mut keys = self.keys.lock();
        if (keys.entries.get(key)).is_some_and(|entry| entry.is_held_by(claim)) {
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
            let state = State::Answered(answer);
            keys.insert(*key, Entry { state, ..entry });
        }
        Ok(unknown)
    }
}

/// Trees, because a hash table of a million keys stalls every request while it grows.
#[derive(Default)]
struct Keys {
    entries: BTreeMap<Key, Entry>,
    by_expiry: BTreeSet<(Instant, Key)>,
    bytes: usize,
}

impl Keys {
    fn get(&self, key: &Key, now: Instant) -> Option<&Entry> {
        self.entries.get(key).filter(|entry| entry.expires > now)
    }

    fn insert(&mut self, key: Key, entry: Entry) {
        let expires = entry.expires;
        self.bytes += entry.bytes();
        if let Some(old) = self.entries.insert(key, entry) {
            self.forget(key, &old);
        }
        self.by_expiry.insert((expires, key));
    }

    fn remove(&mut self, key: &Key) -> Option<Entry> {
        (self.entries.remove(key)).inspect(|entry| self.forget(*key, entry))
    }

    fn forget(&mut self, key: Key, entry: &Entry) {
        self.by_expiry.remove(&(entry.expires, key));
        self.bytes -= entry.bytes();
    }

    fn drop_one_expired(&mut self, now: Instant) -> bool {
        match self.by_expiry.first() {
            Some(&(expires, key)) if expires <= now => self.remove(&key).is_some(),
            _ => false,
        }
    }
}

struct Entry {
    owner: [u8; 16],
    fingerprint: [u8; 32],
    state: State,
    lease_ends: Instant,
    expires: Instant,
}

impl Entry {
    fn is_held_by(&self, claim: &Claim) -> bool {
        self.state == State::Running && self.owner == *claim.owner()
    }

    fn record(&self, now: Instant) -> Record {
        let lapsed = self.state == State::Running && self.lease_ends <= now;
        Record {
            fingerprint: self.fingerprint,
            state: if lapsed {
                State::Unknown
            } else {
                self.state.clone()
            },
        }
    }

    fn bytes(&self) -> usize {
        match &self.state {
            State::Answered(answer) => BYTES_PER_KEY + answer.as_bytes().len(),
            State::Running | State::Unknown => BYTES_PER_KEY,
        }
    }
}
