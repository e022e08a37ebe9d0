//! No queue depends on a waiter being polled, and none makes a permission stale.

use std::pin::pin;

use futures_util::future::join_all;
use futures_util::poll;
use tokio::time::sleep;
use tower::Layer;
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{
    CircuitBreakerLayer, ConcurrencyLimitLayer, ErrorKind, RateLimitLayer, ResilienceLayer,
    RetryLayer,
};

use crate::support::{URL, ms, post, secs};
use crate::workload::{Client, STACKS, item, throttled};

/// Refuses `count` requests in a row, from number `first`.
pub fn throttling(first: usize, count: usize) -> Upstream {
    let replies = [
        vec![Reply::ok(); first],
        vec![throttled(1); count],
        vec![Reply::ok()],
    ];
    Upstream::new(
        replies
            .concat()
            .into_iter()
            .map(|reply| reply.delay(ms(10))),
    )
}

#[tokio::test(start_paused = true)]
async fn a_buffered_loop_is_not_stalled_by_throttling() {
    for stack in STACKS {
        for (first, count) in [(0, 1), (20, 1), (0, 8), (20, 8)] {
            let client = stack.over(&throttling(first, count));
            let took = client.buffered_loop(100, item).await;
            // The answers alone take 1.1 s. Each delay named may be waited for in turn.
            let limit = secs(2) + ms(1200) * count as u32;
            assert!(took < limit, "{stack:?}, {count} from {first}: {took:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_buffered_loop_keeps_to_a_rate_limit_without_stalling() {
    let (limit, upstream) = (|| RateLimitLayer::per_second(50), throttling(0, 0));
    let preset = ResilienceLayer::new().rate_limit(limit());
    for client in [
        Client::new(preset.layer(upstream.clone())),
        Client::new(limit().layer(upstream.clone())),
    ] {
        let took = client.buffered_loop(100, item).await;
        assert!((ms(3980)..secs(5)).contains(&took), "{took:?}");
    }
}

/// Puts a call in the queue and never polls it again. Another must still get through.
async fn passes_an_unpolled_waiter(client: &Client) {
    let mut unpolled = pin!(client.send(item(1)));
    assert!(poll!(&mut unpolled).is_pending());
    let (ending, took) = client.timed(item(2)).await;
    assert_eq!(ending, Ok(200));
    assert!(took > ms(100) && took < secs(3), "{took:?}");
    assert_eq!(unpolled.await, Ok(200));
}

#[tokio::test(start_paused = true)]
async fn an_unpolled_waiter_does_not_block_a_rate_limit() {
    let client = Client::new(RateLimitLayer::per_second(1).layer(Upstream::new([200])));
    assert_eq!(client.send(item(0)).await, Ok(200));
    passes_an_unpolled_waiter(&client).await;
}

#[tokio::test(start_paused = true)]
async fn an_unpolled_waiter_does_not_block_a_concurrency_limit() {
    for limit in [
        ConcurrencyLimitLayer::new(1),
        ConcurrencyLimitLayer::adaptive_up_to(1),
    ] {
        let upstream = Upstream::new([Reply::ok().delay(secs(1)), Reply::ok()]);
        let client = Client::new(limit.layer(upstream));
        tokio::spawn(client.send(item(0)));
        sleep(ms(1)).await;
        passes_an_unpolled_waiter(&client).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_unpolled_waiter_does_not_block_a_servers_quota() {
    for stack in STACKS {
        let spent = Reply::ok().header("ratelimit", "\"a\";r=0;t=1");
        let client = stack.over(&Upstream::new([spent, Reply::ok()]));
        assert_eq!(client.send(item(0)).await, Ok(200));
        passes_an_unpolled_waiter(&client).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_unpolled_waiter_does_not_block_a_circuit() {
    for stack in STACKS {
        let upstream = Upstream::new([500]);
        let client = stack.over(&upstream);
        let order = |_| post(format!("{URL}items/0"), "order");
        client.batch(1, 20, order).await;
        upstream.set_script([200]);
        let mut unpolled = pin!(client.send(order(0)));
        assert!(poll!(&mut unpolled).is_pending());
        let (ending, took) = client.timed(order(0)).await;
        assert!(ending == Ok(200) && took < secs(1), "{stack:?}: {took:?}");
        assert_eq!(unpolled.await, Ok(200));
    }
}

/// A breaker above each kind of limit, in the preset and as separate layers.
fn limited(kind: usize, breaker: CircuitBreakerLayer, upstream: Upstream) -> Client {
    let (rate, slots) = (
        RateLimitLayer::per_second(50),
        ConcurrencyLimitLayer::new(1),
    );
    let preset = ResilienceLayer::new().circuit_breaker(breaker.clone());
    match kind {
        0 => Client::new(preset.rate_limit(rate).layer(upstream)),
        1 => Client::new(preset.concurrency_limit(slots).layer(upstream)),
        2 => Client::new((RetryLayer::new(), breaker, rate).layer(upstream)),
        _ => Client::new((RetryLayer::new(), breaker, slots).layer(upstream)),
    }
}

#[tokio::test(start_paused = true)]
async fn queued_calls_are_not_sent_once_the_circuit_has_opened() {
    for kind in 0..4 {
        let upstream = Upstream::new([Reply::status(500).delay(ms(10))]);
        let breaker = CircuitBreakerLayer::new().open_for(secs(60));
        let client = limited(kind, breaker, upstream.clone());
        let endings = join_all((0..500).map(|_| client.send(post(URL, "order")))).await;
        let refused = endings
            .iter()
            .filter(|e| **e == Err(ErrorKind::CircuitOpen));
        assert_eq!(
            (upstream.request_count(), refused.count()),
            (20, 480),
            "{kind}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn queued_calls_are_not_sent_once_the_circuit_is_forced_open() {
    for kind in 0..4 {
        let upstream = Upstream::new([Reply::ok().delay(ms(20))]);
        let breaker = CircuitBreakerLayer::new();
        let circuit = breaker.handle();
        let client = limited(kind, breaker, upstream.clone());
        let calls = join_all((0..500).map(|_| client.send(post(URL, "order"))));
        tokio::join!(calls, async {
            sleep(ms(390)).await;
            circuit.force_open();
        });
        assert_eq!(upstream.request_count(), 20, "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn max_wait_covers_both_the_servers_quota_and_the_users_rate() {
    let limit = RateLimitLayer::new(1, secs(4)).max_wait(secs(5));
    let spent = Reply::ok().header("ratelimit", "\"a\";r=0;t=3");
    let upstream = Upstream::new([spent, Reply::ok()]);
    let client = Client::new(ResilienceLayer::new().rate_limit(limit).layer(upstream));
    assert_eq!(client.send(item(0)).await, Ok(200));
    // The second would wait 3 s for the quota and then under 5 s for the rate.
    let run = client.batch(2, 2, item).await;
    assert_eq!(run.calls[0], (Ok(200), secs(4)));
    assert_eq!(run.calls[1].0, Err(ErrorKind::RateLimited));
    assert!(run.elapsed <= secs(5), "{:?}", run.elapsed);
}

#[tokio::test(start_paused = true)]
async fn max_wait_covers_every_attempt_of_a_call() {
    let limit = || RateLimitLayer::new(1, secs(4)).max_wait(secs(5));
    for in_preset in [true, false] {
        let upstream = Upstream::new([500]);
        let client = match in_preset {
            true => Client::new(
                ResilienceLayer::new()
                    .rate_limit(limit())
                    .layer(upstream.clone()),
            ),
            false => Client::new((RetryLayer::new(), limit()).layer(upstream.clone())),
        };
        assert_eq!(client.send(item(0)).await, Ok(500));
        assert_eq!(upstream.request_count(), 2, "preset: {in_preset}");
    }
}
