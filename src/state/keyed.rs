//! A bounded map from fingerprints to shared state.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

/// The size at which the map evicts entries. Those that calls are using are never evicted.
const CAPACITY: usize = 16_384;
const PERMANENT_SLOTS: usize = 32;
const PROBES: usize = 4;

pub(crate) trait Evictable {
    /// Whether a fresh entry would serve as well as this one.
    fn is_at_rest(&self, now: Instant) -> bool;
}

/// Most programs call a handful of dependencies. The first few therefore get permanent slots,
/// which are read with no lock and no reference count; the rest share a locked map.
pub(crate) struct Keyed<T> {
    permanent: [OnceLock<(u64, Arc<T>)>; PERMANENT_SLOTS],
    others: Mutex<Others<T>>,
}

struct Others<T> {
    map: HashMap<u64, Arc<T>>,
    sweep_at: usize,
}

impl<T: Evictable> Keyed<T> {
    #[inline]
    fn slots(&self, key: u64) -> impl Iterator<Item = &OnceLock<(u64, Arc<T>)>> {
        (0..PROBES)
            .map(move |probe| &self.permanent[(key as usize).wrapping_add(probe) % PERMANENT_SLOTS])
    }

    /// The entry in a permanent slot. `Err(true)` if the key's slots are all taken, so that it may
    /// be in the map.
    #[inline]
    fn find_permanent(&self, key: u64) -> Result<&Arc<T>, bool> {
        for slot in self.slots(key) {
            match slot.get() {
                Some((owner, entry)) if *owner == key => return Ok(entry),
                Some(_) => {}
                None => return Err(false),
            }
        }
        Err(true)
    }

    #[inline]
    pub(crate) fn get(&self, key: u64) -> Option<Cow<'_, Arc<T>>> {
        match self.find_permanent(key) {
            Ok(entry) => Some(Cow::Borrowed(entry)),
            Err(true) => self.others.lock().map.get(&key).cloned().map(Cow::Owned),
            Err(false) => None,
        }
    }

    /// `make` runs under the lock that [`entries`](Self::entries) takes, so an entry is either
    /// listed there or made afterwards.
    #[inline]
    pub(crate) fn get_or_insert(
        &self,
        key: u64,
        now: Instant,
        make: impl FnOnce() -> T,
    ) -> Cow<'_, Arc<T>> {
        match self.find_permanent(key) {
            Ok(entry) => Cow::Borrowed(entry),
            Err(_) => self.get_or_insert_locked(key, now, make),
        }
    }

    #[inline(never)]
    fn get_or_insert_locked(
        &self,
        key: u64,
        now: Instant,
        make: impl FnOnce() -> T,
    ) -> Cow<'_, Arc<T>> {
        let mut others = self.others.lock();
        if let Some(slot) = self
            .slots(key)
            .find(|slot| slot.get().is_none_or(|(owner, _)| *owner == key))
        {
            return Cow::Borrowed(&slot.get_or_init(|| (key, Arc::new(make()))).1);
        }
        if others.map.len() >= others.sweep_at {
            others.sweep(now);
        }
        Cow::Owned(
            others
                .map
                .entry(key)
                .or_insert_with(|| Arc::new(make()))
                .clone(),
        )
    }

    pub(crate) fn entries(&self) -> Vec<Arc<T>> {
        let others = self.others.lock();
        let permanent = self
            .permanent
            .iter()
            .filter_map(|slot| Some(&slot.get()?.1));
        permanent.chain(others.map.values()).cloned().collect()
    }
}

impl<T: Evictable> Others<T> {
    /// Drops what is at rest and, only if that frees too little, other entries that no call holds.
    fn sweep(&mut self, now: Instant) {
        let in_use = |entry: &Arc<T>| Arc::strong_count(entry) > 1;
        self.map
            .retain(|_, entry| in_use(entry) || !entry.is_at_rest(now));
        let mut excess = self.map.len().saturating_sub(CAPACITY * 3 / 4);
        if excess > 0 {
            self.map.retain(|_, entry| {
                let evict = excess > 0 && !in_use(entry);
                excess -= usize::from(evict);
                !evict
            });
        }
        self.sweep_at = CAPACITY.max(self.map.len() * 4 / 3);
    }
}

impl<T> Default for Keyed<T> {
    fn default() -> Self {
        Self {
            permanent: std::array::from_fn(|_| OnceLock::new()),
            others: Mutex::new(Others {
                map: HashMap::default(),
                sweep_at: CAPACITY,
            }),
        }
    }
}

impl<T> fmt::Debug for Keyed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Entry {
        troubled: bool,
    }

    impl Evictable for Entry {
        fn is_at_rest(&self, _: Instant) -> bool {
            !self.troubled
        }
    }

    fn flood(keyed: &Keyed<Entry>, keys: std::ops::Range<u64>, troubled: bool) {
        for key in keys {
            keyed.get_or_insert(key, Instant::now(), || Entry { troubled });
        }
    }

    #[test]
    fn a_flood_of_healthy_keys_does_not_evict_a_troubled_one() {
        let keyed = Keyed::default();
        flood(&keyed, 0..100, false);
        flood(&keyed, 100..101, true);
        flood(&keyed, 101..100_000, false);
        assert!(keyed.get(100).is_some_and(|entry| entry.troubled));
        assert!(keyed.entries().len() <= CAPACITY + PERMANENT_SLOTS);
    }

    #[test]
    fn a_flood_of_troubled_keys_is_bounded_and_spares_entries_in_use() {
        let keyed = Keyed::default();
        flood(&keyed, 0..101, false);
        let held = keyed.get(100).unwrap();
        flood(&keyed, 101..100_000, true);
        assert!(Arc::ptr_eq(&held, &keyed.get(100).unwrap()));
        assert!(keyed.entries().len() <= CAPACITY + PERMANENT_SLOTS);
    }
}
