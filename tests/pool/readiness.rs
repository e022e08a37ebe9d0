//! Members and alternatives that are not always ready.

use futures_util::future::join_all;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{Failover, FallbackLayer, HedgeLayer, Member, Pool, ReportExt, ResilienceLayer};

use crate::fixtures::{counts, preset, read, upstreams, write};
use crate::support::{URL, ms, post, secs};

#[tokio::test(start_paused = true)]
async fn the_wait_for_a_member_to_be_ready_is_not_attempt_time() {
    let slow = upstreams([Reply::ok().delay(secs(4))]);
    let client = preset(Pool::new([ConcurrencyLimit::new(slow[0].clone(), 1)]));
    let answers = join_all((0..8).map(|_| write(&client))).await;

    // The last is sent after 28 s, and answered after 32.
    assert!(answers.iter().all(Result::is_ok));
    assert_eq!(counts(&slow), [8]);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_waits_for_a_member_obeys_the_delay_that_its_rival_was_given() {
    let later = Reply::status(503).header("retry-after", "5").delay(ms(200));
    let upstream = Upstream::new([later, Reply::ok()]);
    let pool = Pool::new([ConcurrencyLimit::new(upstream.clone(), 1)]);
    let stack = ResilienceLayer::new().hedge(HedgeLayer::after(ms(100)));

    assert_eq!(read(&stack.layer(pool)).await.unwrap().status(), 200);
    assert!(upstream.gaps()[0] >= secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_write_moves_on_from_a_member_that_is_never_ready() {
    let both = upstreams([200, 200]);
    let never_ready = Member::new(ConcurrencyLimit::new(both[0].clone(), 0));
    let spare = Member::new(both[1].clone()).tier(1);
    let response = write(&preset(Pool::new([never_ready, spare]))).await;

    assert_eq!(response.unwrap().report().attempts(), 1);
    assert_eq!(counts(&both), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_write_moves_on_from_an_alternative_that_is_never_ready() {
    let all = upstreams([Reply::refuse(), Reply::ok(), Reply::ok()]);
    let fallback = FallbackLayer::new()
        .fail_over(Failover::to(ConcurrencyLimit::new(all[1].clone(), 0)))
        .fail_over(Failover::to(all[2].clone()));
    let stack = ResilienceLayer::new().fallback(fallback);
    let response = stack.layer(all[0].clone()).oneshot(post(URL, "pay")).await;

    assert_eq!(response.unwrap().status(), 200);
    assert_eq!(counts(&all)[1..], [0, 1]);
}
