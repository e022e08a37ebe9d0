//! The handler runs at most once per key when the client, the handler or the store fails.

use std::{future::pending, sync::Arc};

use axum::response::Response;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_steady::{
    BoxError,
    deduplication::{Answer, Claim, Key, MemoryStore, Record, Resolution, State, Store},
    testing::check_store,
};

use crate::{
    shop::*,
    support::{ms, secs, text},
};

#[derive(Clone, Copy, Default)]
enum Link {
    #[default]
    Up,
    Down,
    Silent,
    SlowReplies,
    LosesReplies,
}

/// A memory store at the end of a link that can fail.
#[derive(Clone, Default)]
struct Remote {
    store: MemoryStore,
    link: Arc<Mutex<Link>>,
}

impl Remote {
    fn set(&self, link: Link) {
        *self.link.lock() = link;
    }

    async fn ask<T>(&self, call: impl Future<Output = Result<T, BoxError>>) -> Result<T, BoxError> {
        let link = *self.link.lock();
        match link {
            Link::Up => call.await,
            Link::Down => Err("down".into()),
            Link::Silent => pending().await,
            Link::SlowReplies => {
                let reply = call.await?;
                sleep(secs(1)).await;
                Ok(reply)
            }
            Link::LosesReplies => call.await.and(Err("reply lost".into())),
        }
    }
}

impl Store for Remote {
    async fn write(
        &self,
        key: &Key,
        claim: &Claim,
        state: &State,
    ) -> Result<Option<Record>, BoxError> {
        self.ask(self.store.write(key, claim, state)).await
    }

    async fn release(&self, key: &Key, claim: &Claim) -> Result<(), BoxError> {
        self.ask(self.store.release(key, claim)).await
    }

    async fn resolve(&self, key: &Key, resolution: Resolution) -> Result<bool, BoxError> {
        self.ask(self.store.resolve(key, resolution)).await
    }
}

/// A shop whose handler takes a minute, many times its lease.
fn slow_shop(store: impl Store) -> Shop {
    Shop::new(layer().store(store), async |run, _| {
        sleep(secs(60)).await;
        format!("charge {run}")
    })
}

fn reconciled() -> Resolution {
    Resolution::Answered(Answer::new(Response::new("found in the ledger")))
}

#[tokio::test(start_paused = true)]
async fn the_memory_store_keeps_the_rules() {
    check_store(MemoryStore::new()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn duplicates_that_race_run_once() {
    let shop = Shop::counting(layer());
    for response in join_all((0..200).map(|_| shop.start("k"))).await {
        assert!([200, 409].contains(&response.unwrap().status().as_u16()));
    }
    assert_eq!(shop.runs(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_outlasts_its_lease_and_expiry_is_still_running() {
    let layer = layer().expire_after(secs(1)).handler_timeout(secs(7200));
    let shop = Shop::new(layer, async |_, _| sleep(secs(3600)).await);
    shop.start("k");
    for _ in 0..500 {
        sleep(secs(7)).await;
        let repeat = shop.charge("k").await;
        assert_eq!(repeat.headers()["retry-after"], "1");
        assert_eq!(problem(repeat).await, RUNNING);
    }
    assert_eq!(shop.send(keyed("k"), "other").await.status(), 422);
    assert_eq!(shop.runs(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_disconnect_at_any_moment_leaves_the_answer_stored() {
    // While the claim is in flight, while the handler runs, and while its answer is being stored.
    for moment in [ms(500), secs(30), ms(61_500)] {
        let remote = Remote::default();
        remote.set(Link::SlowReplies);
        let shop = slow_shop(remote);
        let first = shop.start("k");
        sleep(moment).await;
        first.abort();
        sleep(secs(70)).await;
        let repeat = shop.charge("k").await;
        assert!(is_replay(&repeat));
        assert_eq!(text(repeat).await, "charge 1");
    }
}

#[tokio::test]
async fn a_panic_leaves_the_outcome_unknown_until_it_is_resolved() {
    let store = MemoryStore::new();
    let shop = Shop::new(layer().store(store.clone()), async |run, request| {
        assert!(run > 2, "the handler's own panic");
        assert_eq!(request.extensions().get(), Some(&stored("b")));
        "charged"
    });
    for key in ["a", "a", "b", "b"] {
        let response = shop.charge(key).await;
        assert_eq!(response.headers()["x-should-retry"], "false");
        assert_eq!(response.extensions().get(), Some(&stored(key)));
        assert_eq!(problem(response).await, UNKNOWN);
    }
    assert_eq!(shop.runs(), 2);

    assert!(store.resolve(&stored("a"), reconciled()).await.unwrap());
    assert_eq!(text(shop.charge("a").await).await, "found in the ledger");
    assert!(
        store
            .resolve(&stored("b"), Resolution::DidNotAct)
            .await
            .unwrap()
    );
    assert_eq!(text(shop.charge("b").await).await, "charged");
}

#[tokio::test]
async fn an_error_from_the_service_is_passed_on_and_leaves_the_outcome_unknown() {
    let service = layer().layer(service_fn(async |_| Err::<Response, _>("broken")));
    let call = || {
        service
            .clone()
            .oneshot(keyed("k").body(String::new()).unwrap())
    };
    assert_eq!(call().await.unwrap_err(), "broken");
    assert_eq!(call().await.unwrap().status(), 500);
}

#[tokio::test(start_paused = true)]
async fn nothing_runs_while_the_store_fails_and_the_key_is_free_afterwards() {
    for link in [Link::Down, Link::Silent, Link::LosesReplies] {
        let remote = Remote::default();
        let shop = Shop::counting(layer().store(remote.clone()));
        remote.set(link);
        let start = Instant::now();
        let refusal = shop.charge("k").await;
        assert!(start.elapsed() <= secs(2));
        assert_eq!(refusal.headers()["retry-after"], "1");
        assert_eq!(
            (problem(refusal).await.as_str(), shop.runs()),
            (UNAVAILABLE, 0)
        );

        remote.set(Link::Down);
        sleep(secs(60)).await;
        remote.set(Link::Up);
        sleep(secs(3)).await;
        assert_eq!(text(shop.charge("k").await).await, "charge 1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_repeat_does_not_free_the_first_requests_key() {
    let remote = Remote::default();
    let shop = slow_shop(remote.clone());
    shop.start("k");
    sleep(secs(1)).await;
    remote.set(Link::LosesReplies);
    assert_eq!(problem(shop.charge("k").await).await, UNAVAILABLE);
    remote.set(Link::Up);
    sleep(secs(5)).await;
    assert_eq!(problem(shop.charge("k").await).await, RUNNING);
}

#[tokio::test(start_paused = true)]
async fn a_process_cut_off_from_the_store_answers_its_caller_and_stores_the_answer_later() {
    let remote = Remote::default();
    let (cut_off, other) = (slow_shop(remote.clone()), slow_shop(remote.store.clone()));
    let first = cut_off.start("k");
    sleep(secs(1)).await;
    remote.set(Link::Silent);
    sleep(secs(10)).await;
    assert_eq!(problem(other.charge("k").await).await, UNKNOWN);

    assert_eq!(text(first.await.unwrap()).await, "charge 1");
    sleep(secs(60)).await;
    remote.set(Link::Up);
    sleep(secs(5)).await;
    assert_eq!(text(other.charge("k").await).await, "charge 1");
    assert_eq!(other.runs(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_late_answer_yields_to_a_resolved_one_but_fills_a_released_key() {
    for (resolution, kept) in [
        (reconciled(), "found in the ledger"),
        (Resolution::DidNotAct, "charge 1"),
    ] {
        let remote = Remote::default();
        let shop = slow_shop(remote.clone());
        let first = shop.start("k");
        sleep(secs(1)).await;
        remote.set(Link::Down);
        sleep(secs(20)).await;
        assert!(
            remote
                .store
                .resolve(&stored("k"), resolution)
                .await
                .unwrap()
        );
        first.await.unwrap();
        remote.set(Link::Up);
        sleep(secs(5)).await;
        assert_eq!(
            (text(shop.charge("k").await).await.as_str(), shop.runs()),
            (kept, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn draining_waits_for_a_store_that_is_down_to_take_the_answer() {
    let remote = Remote::default();
    let layer = layer().store(remote.clone());
    let shop = Shop::new(layer.clone(), async |_, _| sleep(secs(2)).await);
    let first = shop.start("k");
    sleep(secs(1)).await;
    remote.set(Link::Down);
    assert_eq!(first.await.unwrap().status(), 200);

    assert!(timeout(secs(60), layer.drain()).await.is_err());
    remote.set(Link::Up);
    layer.drain().await;
    assert!(is_replay(&slow_shop(remote).charge("k").await));
}

#[tokio::test]
async fn a_damaged_answer_is_neither_replayed_nor_run_again() {
    let whole = Answer::new(Response::builder().header("a", "b").body("").unwrap());
    let whole = whole.as_bytes();
    let cut = (0..whole.len()).map(|len| whole[..len].to_vec());
    for bytes in cut.chain([[&[2], &whole[1..]].concat()]) {
        let store = MemoryStore::new();
        let shop = Shop::new(
            layer().store(store.clone()).max_response_body(0),
            async |_, _| "large",
        );
        shop.charge("k").await;
        let damaged = Resolution::Answered(Answer::from_bytes(bytes));
        assert!(store.resolve(&stored("k"), damaged).await.unwrap());
        assert_eq!(
            (problem(shop.charge("k").await).await.as_str(), shop.runs()),
            (UNAVAILABLE, 1)
        );
    }
}
