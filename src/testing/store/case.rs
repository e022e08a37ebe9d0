use std::time::Duration;

use tokio::time::sleep;

use crate::deduplication::{Answer, Claim, Key, Record, Resolution, State, Store};

pub(super) const SHORT: Duration = Duration::from_millis(100);
pub(super) const LONG: Duration = Duration::from_secs(600);

pub(super) fn claim(lease: Duration, retention: Duration) -> Claim {
    Claim {
        owner: rand::random(),
        fingerprint: rand::random(),
        lease,
        retention,
    }
}

/// Not valid UTF-8, to catch a store that treats answers as text.
pub(super) fn answer(len: usize) -> Answer {
    Answer::from_bytes((0..=u8::MAX).cycle().take(len).collect::<Vec<_>>())
}

pub(super) fn answered(len: usize) -> State {
    State::Answered(answer(len))
}

/// One key in the store under test.
pub(super) struct Case<'a, T> {
    pub(super) store: &'a T,
    pub(super) key: Key,
}

impl<'a, T: Store> Case<'a, T> {
    pub(super) fn vacant(store: &'a T) -> Self {
        Self {
            store,
            key: Key::from_bytes(rand::random()),
        }
    }

    pub(super) async fn running(store: &'a T, owner: &Claim) -> Self {
        let case = Self::vacant(store);
        assert!(
            case.write(owner, State::Running).await,
            "a new key must be vacant"
        );
        case
    }

    /// A key whose lease has expired, and a claim by the same owner with a long lease.
    pub(super) async fn lapsed(store: &'a T) -> (Self, Claim) {
        let owner = claim(SHORT, LONG);
        let case = Self::running(store, &owner).await;
        sleep(SHORT * 2).await;
        (
            case,
            Claim {
                lease: LONG,
                ..owner
            },
        )
    }

    pub(super) async fn write(&self, claim: &Claim, state: State) -> bool {
        let found = self.store.write(&self.key, claim, &state).await;
        found.expect("`write` failed").is_none()
    }

    pub(super) async fn release(&self, claim: &Claim) {
        self.store
            .release(&self.key, claim)
            .await
            .expect("`release` failed");
    }

    pub(super) async fn resolve(&self, resolution: Resolution) -> bool {
        self.store
            .resolve(&self.key, resolution)
            .await
            .expect("`resolve` failed")
    }

    /// Asserts what another request would find.
    pub(super) async fn expect(&self, owner: &Claim, state: State, rule: &str) {
        let other = claim(LONG, LONG);
        let found = self.store.write(&self.key, &other, &State::Running).await;
        let record = Record {
            fingerprint: owner.fingerprint,
            state,
        };
        assert_eq!(found.expect("`write` failed"), Some(record), "{rule}");
    }
}
