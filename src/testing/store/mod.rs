//! The rules that every deduplication store must keep.

mod case;

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio::time::sleep;

use self::case::{Case, LONG, SHORT, answer, answered, claim};
use crate::deduplication::{Claim, Key, Resolution, State, Store};

/// Checks that `store` keeps the rules of [`Store`], which "at most once per key" rests on.
///
/// It takes about two seconds, and uses a few dozen random keys that expire within half an hour.
///
/// ```
/// use tower_steady::{deduplication::MemoryStore, testing::check_store};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() {
/// check_store(MemoryStore::new()).await;
/// # }
/// ```
///
/// # Panics
///
/// With the rule that was broken, or the store's error.
pub async fn check_store(store: impl Store) {
    let store = Arc::new(store);
    one_of_many_claims_wins(&store).await;
    outcomes_are_final(&*store).await;
    only_the_owner_releases(&*store).await;
    a_lapsed_lease_frees_nothing(&*store).await;
    only_unknown_keys_are_resolved(&*store).await;
    keys_expire_but_not_while_running(&*store).await;
}

async fn one_of_many_claims_wins(store: &Arc<impl Store>) {
    for _ in 0..10 {
        let key = Key::from_bytes(rand::random());
        let mut claims = JoinSet::new();
        for _ in 0..20 {
            let store = Arc::clone(store);
            claims.spawn(async move {
                Case {
                    store: &*store,
                    key,
                }
                .write(&claim(LONG, LONG), State::Running)
                .await
            });
        }
        let winners = claims
            .join_all()
            .await
            .into_iter()
            .filter(|&won| won)
            .count();
        assert_eq!(winners, 1, "exactly one of many claims at once must win");
    }
}

async fn outcomes_are_final(store: &impl Store) {
    for outcome in [answered(0), answered(1 << 20), State::Unknown] {
        let owner = claim(LONG, LONG);
        let case = Case::running(store, &owner).await;
        assert!(
            case.write(&owner, State::Running).await,
            "the owner's claim must be safe to repeat"
        );
        assert!(
            !case.write(&claim(LONG, LONG), answered(1)).await,
            "only the owner may answer"
        );
        case.expect(&owner, State::Running, "a claim must hold off others")
            .await;

        assert!(
            case.write(&owner, outcome.clone()).await,
            "the owner must be able to finish"
        );
        for late in [State::Running, answered(2)] {
            assert!(
                !case.write(&owner, late).await,
                "not even the owner may change an outcome"
            );
        }
        case.release(&owner).await;
        case.expect(&owner, outcome, "an outcome must be kept exactly")
            .await;
    }
}

async fn only_the_owner_releases(store: &impl Store) {
    let (owner, next) = (claim(LONG, LONG), claim(LONG, LONG));
    let case = Case::running(store, &owner).await;
    case.release(&owner).await;
    case.release(&owner).await;
    assert!(
        case.write(&next, State::Running).await,
        "a released key must be vacant"
    );
    case.release(&owner).await;
    case.expect(&next, State::Running, "only the owner may release")
        .await;
}

async fn a_lapsed_lease_frees_nothing(store: &impl Store) {
    let (case, owner) = Case::lapsed(store).await;
    case.expect(
        &owner,
        State::Unknown,
        "a lapsed lease must read as unknown",
    )
    .await;
    assert!(
        case.write(&owner, State::Running).await,
        "a lapsed lease must be renewable"
    );
    case.expect(&owner, State::Running, "a renewed lease must hold")
        .await;

    let (case, owner) = Case::lapsed(store).await;
    assert!(
        case.write(&owner, answered(1)).await,
        "an answer must be taken after the lease"
    );
    case.expect(&owner, answered(1), "a late answer must be kept")
        .await;
}

async fn only_unknown_keys_are_resolved(store: &impl Store) {
    let owner = claim(LONG, LONG);
    let case = Case::vacant(store);
    assert!(
        !case.resolve(Resolution::Answered(answer(1))).await,
        "a vacant key must stay so"
    );
    assert!(
        case.write(&owner, State::Running).await,
        "a vacant key must stay so"
    );
    assert!(
        !case.resolve(Resolution::DidNotAct).await,
        "a running key must not be resolved"
    );
    case.write(&owner, State::Unknown).await;
    assert!(
        case.resolve(Resolution::Answered(answer(1))).await,
        "an unknown key must resolve"
    );
    assert!(
        !case.resolve(Resolution::DidNotAct).await,
        "an answered key must not be resolved"
    );
    case.expect(&owner, answered(1), "a resolved key must give its answer")
        .await;

    let (case, owner) = Case::lapsed(store).await;
    assert!(
        case.resolve(Resolution::Answered(answer(1))).await,
        "a lapsed key must resolve"
    );
    assert!(
        !case.write(&owner, answered(2)).await,
        "a late answer must not undo a resolution"
    );

    let (case, owner) = Case::lapsed(store).await;
    let next = claim(LONG, LONG);
    assert!(
        case.resolve(Resolution::DidNotAct).await,
        "a lapsed key must resolve"
    );
    assert!(
        case.write(&next, State::Running).await,
        "\"did not act\" must make the key vacant"
    );
    assert!(
        !case.write(&owner, answered(2)).await,
        "a late answer must not displace a new owner"
    );

    let (case, owner) = Case::lapsed(store).await;
    case.resolve(Resolution::DidNotAct).await;
    assert!(
        case.write(&owner, answered(2)).await,
        "a vacant key must take a late answer"
    );
}

async fn keys_expire_but_not_while_running(store: &impl Store) {
    let owner = claim(LONG, SHORT);
    let running = Case::running(store, &owner).await;
    let finished = Case::running(store, &owner).await;
    finished.write(&owner, answered(1)).await;
    let resolved = Case::running(store, &owner).await;
    resolved.write(&owner, State::Unknown).await;
    resolved.resolve(Resolution::Answered(answer(1))).await;
    let abandoned = Case::running(store, &claim(SHORT, SHORT)).await;
    let renewed = Case::running(
        store,
        &Claim {
            lease: SHORT,
            ..owner.clone()
        },
    )
    .await;
    renewed.write(&owner, State::Running).await;

    sleep(SHORT * 3).await;
    running
        .expect(
            &owner,
            State::Running,
            "a key must not expire within its lease",
        )
        .await;
    renewed
        .expect(&owner, State::Running, "a renewal must put off expiry")
        .await;
    for case in [finished, resolved, abandoned] {
        assert!(
            case.write(&claim(LONG, LONG), State::Running).await,
            "a key must expire"
        );
    }
}
