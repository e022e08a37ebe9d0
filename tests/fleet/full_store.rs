//! A memory store that is full drops answers, and never keys.

use tokio::time::sleep;
use tower_steady::deduplication::MemoryStore;

use crate::{
    shop::*,
    support::{ms, secs},
};

/// Answers with as many bytes as the key says, up to its first dash.
fn shop_with(capacity: usize) -> Shop {
    let layer = layer().store(MemoryStore::with_capacity(capacity));
    Shop::new(layer, async |_, request| {
        let key = request.headers()["idempotency-key"].to_str().unwrap();
        "x".repeat(key.split('-').next().unwrap().parse().unwrap())
    })
}

/// A thousandth of the default capacity, and of ten requests a second.
#[tokio::test(start_paused = true)]
async fn new_keys_are_served_for_days_and_no_old_one_runs_again() {
    const A_DAY: usize = 864;
    let shop = shop_with((256 << 20) / 1000);
    let key = |number| format!("2048-{number}");
    for number in 0..3 * A_DAY {
        sleep(secs(100)).await;
        assert_eq!(shop.charge(&key(number)).await.status(), 200, "{number}");
    }
    let mut replays = 0;
    for number in 2 * A_DAY..3 * A_DAY {
        let repeat = shop.charge(&key(number)).await;
        if is_replay(&repeat) {
            replays += 1;
        } else {
            assert_eq!((problem(repeat).await.as_str(), replays), (UNKNOWN, 0));
        }
    }
    assert!(replays > 20, "the newest {replays} answers are kept");
    assert_eq!(shop.runs(), 3 * A_DAY);

    let reused = shop.send(keyed(&key(2 * A_DAY)), "other").await;
    assert_eq!(reused.status(), 422);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_can_never_fit_pushes_out_no_other() {
    let shop = shop_with(10_000);
    for key in ["10", "20000"] {
        assert_eq!(shop.charge(key).await.status(), 200);
        sleep(ms(1)).await;
    }
    assert!(is_replay(&shop.charge("10").await));
    assert_eq!(problem(shop.charge("20000").await).await, UNKNOWN);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_keys_alone_fill_refuses_new_ones_until_some_expire() {
    let shop = shop_with(10_000);
    for round in 0..2 {
        let before = shop.runs();
        for key in 0..100 {
            shop.charge(&format!("10-{round}-{key}")).await;
        }
        let kept = shop.runs() - before;
        assert!((35..45).contains(&kept), "{kept} keys fit");
        for key in 0..100 {
            let repeat = shop.charge(&format!("10-{round}-{key}")).await;
            assert_eq!(repeat.status() == 503, key >= kept);
        }
        assert_eq!(shop.runs() - before, kept);
        sleep(secs(24 * 3600)).await;
    }
}
