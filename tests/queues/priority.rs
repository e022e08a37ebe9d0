//! The order of each kind of queue, and who is shed.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::join_all;
use http::Request;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};
use tower_steady::Priority::{self, High, Low, Normal};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{
    ConcurrencyLimitLayer, Cost, Deadline, ErrorKind, Rate, RateLimitLayer, ResilienceLayer,
};

use crate::calls::{Answer, arrivals, request, start};
use crate::one_per::one_per;
use crate::support::{ms, secs};

/// A stack that lets a call through each second, and whose current turn is taken.
struct Queue {
    layer: ResilienceLayer,
    upstream: Upstream,
    refusal: ErrorKind,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Rate,
    Quota,
    Slots,
}

const KINDS: [Kind; 3] = [Kind::Rate, Kind::Quota, Kind::Slots];

impl Queue {
    async fn new(kind: Kind, max_queue: usize) -> Self {
        let (preset, ok) = (ResilienceLayer::new(), Reply::ok());
        let (layer, upstream, refusal) = match kind {
            Kind::Rate => {
                let limit = RateLimitLayer::per_second(1).max_queue(max_queue);
                (
                    preset.rate_limit(limit),
                    Upstream::new([ok]),
                    ErrorKind::RateLimited,
                )
            }
            Kind::Quota => {
                let limit = RateLimitLayer::adaptive().max_queue(max_queue);
                let upstream = Upstream::from_fn(one_per(1));
                (preset.rate_limit(limit), upstream, ErrorKind::RateLimited)
            }
            Kind::Slots => {
                let limit = ConcurrencyLimitLayer::new(1).max_wait(secs(300));
                let layer = preset.concurrency_limit(limit.max_queue(max_queue));
                (
                    layer,
                    Upstream::new([ok.delay(secs(1))]),
                    ErrorKind::Overloaded,
                )
            }
        };
        let queue = Self {
            layer,
            upstream,
            refusal,
        };
        queue.join("first", Normal).await;
        sleep(ms(10)).await;
        queue
    }

    async fn join(&self, name: &str, priority: Priority) -> JoinHandle<Answer> {
        start(&self.layer, &self.upstream, request(name, priority)).await
    }

    /// Each letter, in either case, is a call's name and the initial of its priority.
    async fn join_all(&self, letters: &str) -> Vec<JoinHandle<Answer>> {
        let mut calls = Vec::new();
        for letter in letters.chars() {
            let priority = match letter.to_ascii_lowercase() {
                'h' => High,
                'n' => Normal,
                _ => Low,
            };
            calls.push(self.join(&letter.to_string(), priority).await);
        }
        calls
    }

    /// A quota that has never refused a call turns none away. So another client takes the next turn.
    async fn meet_a_refusal(&self) {
        sleep(secs(1)).await;
        let other = self.upstream.clone().oneshot(request("other", Normal));
        other.await.unwrap();
        self.join("refused", Normal).await.await.unwrap().unwrap();
    }

    fn served(&self) -> String {
        arrivals(&self.upstream)[1..].concat()
    }
}

#[tokio::test(start_paused = true)]
async fn every_queue_goes_by_priority_and_then_by_arrival() {
    for kind in KINDS {
        let queue = Queue::new(kind, 100).await;
        join_all(queue.join_all("lnLhNH").await).await;
        assert_eq!(queue.served(), "hHnNlL", "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_tenth_turn_goes_to_a_lower_priority() {
    for kind in KINDS {
        let queue = Queue::new(kind, 1000).await;
        let letters = ["l".repeat(3), "n".repeat(20), "h".repeat(120)].concat();
        join_all(queue.join_all(&letters).await).await;
        let served = queue.served();
        let turns = |lower| "h".repeat(9) + lower;
        assert_eq!(
            served[..100],
            turns("n").repeat(9) + &turns("l"),
            "{kind:?}"
        );
        // The quota is tested once, by the call whose turn is next.
        let trials = usize::from(matches!(kind, Kind::Quota));
        assert_eq!(served.len(), letters.len() + trials);
        assert_eq!(queue.upstream.processed_count(), 1 + letters.len());
    }
}

#[tokio::test(start_paused = true)]
async fn an_urgent_call_goes_next_even_when_the_lowest_priority_is_due() {
    let queue = Queue::new(Kind::Rate, 100).await;
    let batch = queue.join_all("lnnnnnnnnnn").await;
    sleep(ms(9500)).await;
    queue.join("h", High).await;
    join_all(batch).await;
    assert_eq!(queue.served(), "nnnnnnnnnhln");
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_sheds_the_newest_of_the_lowest_priority() {
    for kind in KINDS {
        let queue = Queue::new(kind, 4).await;
        let mut calls = queue.join_all("lLnNhH").await;
        let start = Instant::now();
        for shed in [calls.remove(3), calls.remove(1)] {
            let error = shed.await.unwrap().unwrap_err();
            assert_eq!((error.kind(), error.attempts()), (queue.refusal, 0));
            assert!(error.to_string().contains("full"), "{error}");
        }
        // Only the last of each lower priority is left, so there is nobody to shed.
        assert!(queue.join("x", High).await.await.unwrap().is_err());
        assert!(start.elapsed().is_zero());
        join_all(calls).await;
        assert_eq!(queue.served(), "hHnl", "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_urgent_calls_fill_keeps_one_place_for_the_others() {
    for kind in KINDS {
        let queue = Queue::new(kind, 2).await;
        join_all(queue.join_all("hhHlLnN").await).await;
        assert_eq!(queue.served(), "hhnl", "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_is_judged_by_the_calls_that_are_really_ahead() {
    for kind in [Kind::Rate, Kind::Quota] {
        let queue = Queue::new(kind, 100).await;
        if matches!(kind, Kind::Quota) {
            queue.meet_a_refusal().await;
        }
        let served = queue.served();
        queue.join_all(&"n".repeat(50)).await;
        let within = async |seconds, priority| {
            let mut request = request("x", priority);
            (request.extensions_mut()).insert(Deadline::after(secs(seconds)));
            let call = start(&queue.layer, &queue.upstream, request).await;
            call.await.unwrap().map(drop).map_err(|error| error.kind())
        };
        assert_eq!(within(20, Normal).await, Err(ErrorKind::RateLimited));
        assert_eq!(queue.served(), served);
        assert_eq!(within(3, High).await, Ok(()), "{kind:?}");
        assert_eq!(within(20, Low).await, Ok(()), "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn small_urgent_calls_are_not_refused_for_the_cost_of_a_batch() {
    let limit = RateLimitLayer::adaptive().and(Rate::per_second(1000).of("tokens"));
    let (layer, upstream) = (
        ResilienceLayer::new().rate_limit(limit),
        Upstream::new([200]),
    );
    let costing = |tokens, priority, seconds| {
        let mut request = request("x", priority);
        request.extensions_mut().insert(Cost::of("tokens", tokens));
        (request.extensions_mut()).insert(Deadline::after(secs(seconds)));
        request
    };
    let mut calls = Vec::new();
    for (count, tokens, priority, seconds) in [(50, 1000, Low, 100), (8, 10, High, 2)] {
        for _ in 0..count {
            calls.push(start(&layer, &upstream, costing(tokens, priority, seconds)).await);
        }
    }
    for call in calls {
        call.await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn an_urgent_call_that_is_dropped_or_not_polled_holds_nobody_up() {
    for kind in KINDS {
        let queue = Queue::new(kind, 100).await;
        let (start, waiting) = (Instant::now(), queue.join("n", Normal).await);
        queue.join("dropped", High).await.abort();
        let client = queue.layer.layer(queue.upstream.clone());
        let mut idle = pin!(client.oneshot(request("h", High)));
        assert!(futures_util::poll!(&mut idle).is_pending());
        waiting.await.unwrap().unwrap();
        assert!(start.elapsed() < ms(2100), "{kind:?}");
        idle.await.unwrap();
        assert_eq!(queue.served(), "nh");
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_keeps_its_priority() {
    let layer = ResilienceLayer::new().rate_limit(RateLimitLayer::new(1, secs(5)));
    let upstream = Upstream::new([503, 200]);
    let urgent = start(&layer, &upstream, request("h", High)).await;
    start(&layer, &upstream, request("n", Normal)).await;
    urgent.await.unwrap().unwrap();
    assert_eq!(arrivals(&upstream), ["h", "h"]);
}

#[tokio::test(start_paused = true)]
async fn each_of_a_hundred_thousand_waiters_is_polled_a_few_times() {
    const CROWD: usize = 100_000;
    let limit = RateLimitLayer::per_second(1000).max_queue(CROWD * 3 / 4);
    let upstream = Upstream::new([200]).counts_only();
    let client = ResilienceLayer::new()
        .rate_limit(limit)
        .layer(upstream.clone());
    let polls = Arc::new(AtomicUsize::new(0));
    let calls = (0..CROWD).map(|place| {
        let priority = [Low, Normal, High][place % 3];
        let (mut call, polls) = (
            Box::pin(client.clone().oneshot(request("", priority))),
            polls.clone(),
        );
        tokio::spawn(poll_fn(move |cx| {
            polls.fetch_add(1, Relaxed);
            call.as_mut()
                .poll(cx)
                .map(|answer| answer.is_ok() || priority == Low)
        }))
    });
    for call in calls.collect::<Vec<_>>() {
        assert!(call.await.unwrap(), "only the lowest priority is shed");
    }
    assert_eq!(upstream.request_count(), CROWD * 3 / 4 + 1);
    assert!(polls.load(Relaxed) < 4 * CROWD, "{polls:?}");
}

#[tokio::test(start_paused = true)]
async fn an_unkeyed_concurrency_limit_covers_all_dependencies() {
    let keyed = || ConcurrencyLimitLayer::new(2);
    for (limit, seconds) in [(keyed(), 1), (keyed().unkeyed(), 3)] {
        let layer = ResilienceLayer::new().concurrency_limit(limit);
        let (upstream, began) = (Upstream::new([Reply::ok().delay(secs(1))]), Instant::now());
        let mut calls = Vec::new();
        for host in 0..6 {
            let request = Request::get(format!("http://{host}.test/")).body(String::new());
            calls.push(start(&layer, &upstream, request.unwrap()).await);
        }
        join_all(calls).await;
        assert_eq!(
            (began.elapsed().as_secs(), upstream.request_count()),
            (seconds, 6)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_unkeyed_limit_works_below_a_keyed_one() {
    let upstream = Upstream::new([Reply::ok().delay(secs(1))]);
    let all = ConcurrencyLimitLayer::new(3)
        .unkeyed()
        .layer(upstream.clone());
    let client = ConcurrencyLimitLayer::new(2).layer(all);
    for host in ["a", "a", "a", "b", "c"] {
        let request = Request::get(format!("http://{host}.test/?{host}")).body(String::new());
        tokio::spawn(client.clone().oneshot(request.unwrap()));
    }
    sleep(ms(500)).await;
    assert_eq!(arrivals(&upstream), ["a", "a", "b"]);
}
