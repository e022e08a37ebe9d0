//! The entries of a memory store, and their total size.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use crate::deduplication::{Answer, Claim, Key, Record, State};

/// What a key takes besides its answer: a place in two trees, whose nodes are a little over half full.
pub(super) const BYTES_PER_KEY: usize =
    (size_of::<(Key, Entry)>() + size_of::<(Instant, Key)>()) * 7 / 4;
/// What an answer takes besides its bytes: its box, its reference count and the allocator's headers.
const BYTES_PER_ANSWER: usize = 96;

/// Uses B-trees, because rehashing a table of a million keys would stall every request.
#[derive(Default)]
pub(super) struct Keys {
    entries: BTreeMap<Key, Entry>,
    /// Each key is in one of these two, in order of expiry.
    answered: BTreeSet<(Instant, Key)>,
    unanswered: BTreeSet<(Instant, Key)>,
    answer_bytes: usize,
}

impl Keys {
    pub(super) fn get(&self, key: &Key, now: Instant) -> Option<&Entry> {
        self.entries.get(key).filter(|entry| entry.expires > now)
    }

    /// What the keys would take without their answers.
    pub(super) fn key_bytes(&self) -> usize {
        self.entries.len() * BYTES_PER_KEY
    }

    /// Sets an entry, then drops answers until all fits in `capacity`. The keys alone must fit.
    pub(super) fn put(&mut self, key: Key, mut entry: Entry, capacity: usize) {
        self.remove(&key);
        // An answer that can never fit must not push out all the others first.
        if self.key_bytes() + BYTES_PER_KEY + entry.answer_bytes() > capacity {
            entry.stage = Stage::Unknown;
        }
        self.insert(key, entry);
        while self.key_bytes() + self.answer_bytes > capacity
            && let Some(&(_, oldest)) = self.answered.first()
            && let Some(entry) = self.remove(&oldest)
        {
            let stage = Stage::Unknown;
            self.insert(oldest, Entry { stage, ..entry });
        }
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<Entry> {
        let entry = self.entries.remove(key)?;
        self.index_of(&entry).remove(&(entry.expires, *key));
        self.answer_bytes -= entry.answer_bytes();
        Some(entry)
    }

    pub(super) fn drop_one_expired(&mut self, now: Instant) -> bool {
        let firsts = [self.answered.first(), self.unanswered.first()];
        match firsts.into_iter().flatten().min() {
            Some(&(expires, key)) if expires <= now => self.remove(&key).is_some(),
            _ => false,
        }
    }

    fn insert(&mut self, key: Key, entry: Entry) {
        self.index_of(&entry).insert((entry.expires, key));
        self.answer_bytes += entry.answer_bytes();
        self.entries.insert(key, entry);
    }

    fn index_of(&mut self, entry: &Entry) -> &mut BTreeSet<(Instant, Key)> {
        match entry.stage {
            Stage::Answered(_) => &mut self.answered,
            Stage::Running(_) | Stage::Unknown => &mut self.unanswered,
        }
    }
}

pub(super) struct Entry {
    fingerprint: [u8; 32],
    expires: Instant,
    stage: Stage,
}

/// Boxed, since most keys of a full store have neither an owner nor an answer.
enum Stage {
    Running(Box<Owner>),
    Unknown,
    Answered(Box<Answer>),
}

struct Owner {
    id: [u8; 16],
    lease_ends: Instant,
}

impl Entry {
    pub(super) fn new(claim: &Claim, state: &State, now: Instant) -> Self {
        Self {
            fingerprint: *claim.fingerprint(),
            expires: now + claim.lifetime(state),
            stage: match state {
                State::Running => Stage::Running(Box::new(Owner {
                    id: *claim.owner(),
                    lease_ends: now + claim.lease(),
                })),
                State::Unknown => Stage::Unknown,
                State::Answered(answer) => Stage::Answered(Box::new(answer.clone())),
            },
        }
    }

    pub(super) fn with_answer(self, answer: Answer) -> Self {
        let stage = Stage::Answered(Box::new(answer));
        Self { stage, ..self }
    }

    pub(super) fn is_held_by(&self, claim: &Claim) -> bool {
        matches!(&self.stage, Stage::Running(owner) if owner.id == *claim.owner())
    }

    pub(super) fn record(&self, now: Instant) -> Record {
        Record {
            fingerprint: self.fingerprint,
            state: match &self.stage {
                Stage::Running(owner) if owner.lease_ends > now => State::Running,
                Stage::Running(_) | Stage::Unknown => State::Unknown,
                Stage::Answered(answer) => State::Answered(Answer::clone(answer)),
            },
        }
    }

    fn answer_bytes(&self) -> usize {
        match &self.stage {
            Stage::Answered(answer) => BYTES_PER_ANSWER + answer.as_bytes().len(),
            Stage::Running(_) | Stage::Unknown => 0,
        }
    }
}
