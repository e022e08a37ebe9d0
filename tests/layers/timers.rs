//! A call adopts the running timer of an earlier one, which must never show.

use tokio::runtime::Builder;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{Phase, RequestPolicy, TimeoutLayer};

use crate::support::{URL, get, ms, secs};

#[tokio::test(start_paused = true)]
async fn a_limit_is_exact_whatever_call_came_before() {
    for (earlier_limit, gap) in [(2, 0), (2, 5), (10, 3), (60, 0)] {
        let upstream = Upstream::new([Reply::ok().delay(ms(5)), Reply::hang()]);
        let client = TimeoutLayer::new(secs(10)).layer(upstream);
        let mut earlier = get(URL);
        let policy = RequestPolicy::new().attempt_timeout(secs(earlier_limit));
        earlier.extensions_mut().insert(policy);
        tokio::spawn(client.clone().oneshot(earlier))
            .await
            .unwrap()
            .unwrap();
        sleep(secs(gap)).await;

        let start = Instant::now();
        let error = client.oneshot(get(URL)).await.unwrap_err();
        assert_eq!(
            (error.phase(), start.elapsed()),
            (Some(Phase::Attempt), secs(10))
        );
    }
}

#[test]
fn one_client_keeps_its_limits_on_any_runtime() {
    let runtime = || {
        Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap()
    };
    for shut_down in [false, true] {
        let upstream = Upstream::new([Reply::ok().delay(ms(5)), Reply::hang()]);
        let client = TimeoutLayer::new(secs(10)).layer(upstream);
        let first = runtime();
        first.block_on(client.clone().oneshot(get(URL))).unwrap();
        let _idle = (!shut_down).then_some(first);

        let limited = async { tokio::time::timeout(secs(11), client.oneshot(get(URL))).await };
        assert_eq!(
            runtime().block_on(limited).unwrap().unwrap_err().phase(),
            Some(Phase::Attempt)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn at_a_shared_deadline_the_innermost_layer_reports() {
    use tower_steady::{ConcurrencyLimitLayer, IdempotencyKeyLayer, ReportExt};

    let client = tower::ServiceBuilder::new()
        .layer(TimeoutLayer::whole_call(secs(1)))
        .layer(IdempotencyKeyLayer::new())
        .layer(ConcurrencyLimitLayer::new(1))
        .service(Upstream::new([Reply::ok().then_stall()]));
    let call = || client.clone().oneshot(crate::support::post(URL, "pay"));
    let _holds_the_slot = call().await.unwrap();

    // So many expire in one task that it runs out of Tokio's budget.
    let crowd = tokio::spawn(futures_util::future::join_all((0..500).map(|_| call())));
    for report in crowd.await.unwrap().iter().map(ReportExt::report) {
        assert_eq!(report.attempts(), 0);
        assert!(report.idempotency_key().is_some());
    }
}
