//! Failures cost no more calls than they must.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use tower::Layer;
use tower_steady::testing::{Reply, Upstream, seed_jitter};
use tower_steady::{
    CircuitBreakerLayer, CircuitState, ConcurrencyLimitLayer, Deadline, ErrorKind, InboundLayer,
    ResilienceLayer, RetryLayer,
};

use crate::support::{URL, get, ms, secs};
use crate::workload::{Bucket, Client, STACKS, chance, item, item_number};

/// Answers 503 for `millis`, from its request number `first`.
pub fn down_for(millis: u64, first: usize) -> Upstream {
    let (mut seen, mut since) = (0, None);
    Upstream::from_fn(move |request| {
        seen += 1;
        match seen > first && request.at - *since.get_or_insert(request.at) < ms(millis) {
            true => Reply::status(503).delay(ms(2)),
            false => Reply::ok().delay(ms(20)),
        }
    })
}

pub fn poisoned(jobs: Range<usize>) -> Upstream {
    Upstream::from_fn(
        move |request| match jobs.contains(&item_number(&request.uri)) {
            true => Reply::status(500).delay(ms(2)),
            false => Reply::ok().delay(ms(20)),
        },
    )
}

pub fn failing_fast(share: f64) -> Upstream {
    let mut fails = chance(share);
    Upstream::from_fn(move |_| match fails() {
        true => Reply::status(503).delay(ms(5)),
        false => Reply::ok().delay(ms(250)),
    })
}

#[tokio::test(start_paused = true)]
async fn a_batch_loses_nothing_to_an_outage() {
    for stack in STACKS {
        for millis in [200, 2000, 20_000] {
            let upstream = down_for(millis, 1000);
            let run = stack.over(&upstream).batch(50, 10_000, item).await;
            let sent = upstream.request_count();
            assert_eq!(run.lost(), 0, "{stack:?}, {millis} ms");
            assert!(sent < 10_200, "{stack:?}, {millis} ms: {sent} sent");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_few_workers_lose_two_jobs_at_most_to_an_outage() {
    for stack in STACKS {
        for workers in 2..=8 {
            let client = stack.over(&down_for(24_000, 50));
            let lost = client.batch(workers, 200, item).await.lost();
            assert!(lost <= 2, "{stack:?}, {workers} workers: {lost}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn probes_never_exceed_a_number_of_retries_that_the_user_set() {
    for retries in 0..=3 {
        seed_jitter(1);
        let upstream = down_for(24_000, 50);
        let layer = ResilienceLayer::new().retry(RetryLayer::new().max_retries(retries));
        Client::new(layer.layer(upstream.clone()))
            .batch(4, 200, item)
            .await;
        let mut attempts = [0; 200];
        for request in upstream.requests() {
            attempts[item_number(&request.uri)] += 1;
        }
        assert_eq!(attempts.into_iter().max(), Some(retries + 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_that_keeps_reopening_the_circuit_gets_no_extra_attempts() {
    for stack in STACKS {
        let mut bucket = Bucket::new(50.0, 50.0);
        let upstream = Upstream::from_fn(move |_| match bucket.take(1.0) {
            Ok(()) => Reply::ok().delay(secs(7)),
            Err(_) => Reply::status(500).delay(ms(2)),
        });
        stack.over(&upstream).batch(2000, 2000, item).await;
        let sent = upstream.request_count();
        assert!(sent <= 4 * 2000, "{stack:?}: {sent} sent");
    }
}

/// Answers 500 to requests that come within `down` of its first, and takes `latency` either way.
fn slowly_down(down: Duration, latency: Duration) -> Upstream {
    let mut since = None;
    Upstream::from_fn(move |request| {
        let is_down = request.at - *since.get_or_insert(request.at) < down;
        Reply::status(if is_down { 500 } else { 200 }).delay(latency)
    })
}

#[tokio::test(start_paused = true)]
async fn a_batch_outlasts_an_outage_whose_failures_take_a_minute() {
    seed_jitter(1);
    let layer = ResilienceLayer::new().attempt_timeout(secs(600));
    let client = Client::new(layer.layer(slowly_down(secs(20), secs(60))));
    assert_eq!(client.batch(50, 200, item).await.lost(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_servers_call_waits_for_one_slow_failure_at_most_in_a_long_outage() {
    for stack in STACKS {
        let client = stack.over(&slowly_down(secs(60), secs(8)));
        let run = client.arrivals(ms(100), 800, item).await;
        let slowest = run.slowest_among(|n| (190..500).contains(&n));
        assert!(slowest <= secs(8 + 3), "{stack:?}: {slowest:?}");
        assert_eq!(run.lost_among(|n| n >= 600), 0, "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn most_of_a_quiet_servers_calls_are_refused_at_once_and_are_not_probes() {
    for stack in STACKS {
        let client = stack.over(&slowly_down(secs(100), ms(100)));
        let run = client.arrivals(ms(700), 100, item).await;
        let late = &run.calls[20..];
        let at_once = late.iter().filter(|(_, took)| took.is_zero()).count();
        assert!(2 * at_once > late.len(), "{stack:?}: {at_once}");
    }
}

#[tokio::test(start_paused = true)]
async fn adjacent_poison_jobs_cost_no_healthy_job() {
    for stack in STACKS {
        let client = stack.over(&poisoned(1000..1030));
        let run = client.batch(50, 10_000, item).await;
        assert_eq!(run.lost(), 30, "{stack:?}");
        assert!(run.elapsed < secs(8), "{stack:?}: {:?}", run.elapsed);
    }
}

#[tokio::test(start_paused = true)]
async fn failures_that_return_before_any_success_do_not_open_the_circuit() {
    for stack in STACKS {
        let run = stack.over(&failing_fast(0.1)).batch(200, 2000, item).await;
        // One call in 10,000 fails four times.
        assert!(run.lost() <= 1, "{stack:?}: {}", run.lost());
        assert!(run.elapsed < secs(5), "{stack:?}: {:?}", run.elapsed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_always_fails_costs_the_others_nothing() {
    for stack in STACKS {
        let client = stack.over(&Upstream::from_fn(|request| {
            match request.uri.path().starts_with("/reports") {
                true => Reply::status(500).delay(ms(2)),
                false => Reply::ok().delay(ms(50)),
            }
        }));
        let job = |n| get(format!("{URL}{}/{n}", ["items", "reports"][n % 2]));
        let arrivals = client.arrivals(ms(10), 3000, job).await;
        let batch = client.batch(50, 3000, job).await;
        for run in [arrivals, batch] {
            assert_eq!(run.lost_among(|n| n % 2 == 0), 0, "{stack:?}");
            assert_eq!(run.slowest_among(|n| n % 2 == 0), ms(50), "{stack:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_callers_short_deadline_is_not_held_against_the_upstream() {
    for stack in STACKS {
        let client = stack.over(&Upstream::new([Reply::ok().delay(ms(300))]));
        let hurried = |n| {
            let mut request = item(n);
            request.extensions_mut().insert(Deadline::after(ms(40)));
            request
        };
        let run = client.batch(4, 80, hurried).await;
        let timed_out = (Err(ErrorKind::Timeout), ms(40));
        assert!(run.calls.iter().all(|call| *call == timed_out), "{stack:?}");
        assert_eq!(client.timed(item(0)).await, (Ok(200), ms(300)), "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_inbound_grpc_timeout_is_not_held_against_the_upstream() {
    let layer = ResilienceLayer::new();
    let outbound = Client::new(layer.layer(Upstream::new([Reply::ok().delay(ms(300))])));
    let handler = tower::service_fn(move |inbound: http::Request<_>| {
        let mut request = item(0);
        let deadline: Deadline = *inbound.extensions().get().unwrap();
        request.extensions_mut().insert(deadline);
        let call = outbound.send(request);
        async {
            assert_eq!(call.await, Err(ErrorKind::Timeout));
            Ok::<_, std::convert::Infallible>(http::Response::new(String::new()))
        }
    });
    let server = Client::new(InboundLayer::new().layer(handler));
    let hurried = |_| {
        let request = http::Request::post("/shop.Shop/GetItem")
            .header("content-type", "application/grpc")
            .header("grpc-timeout", "40m");
        request.body(Default::default()).unwrap()
    };
    server.batch(4, 80, hurried).await;
    let counts = layer.circuits().counts();
    assert_eq!((counts.calls, counts.failures), (80, 0));
    assert_eq!(layer.circuits().state(), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn calls_that_their_callers_abandon_can_count_as_slow() {
    for in_preset in [true, false] {
        let breaker = CircuitBreakerLayer::new()
            .slow_calls(secs(1), 0.5)
            .open_for(secs(60));
        let (circuit, upstream) = (breaker.handle(), Upstream::new([Reply::hang()]));
        let client = match in_preset {
            true => Client::new(
                ResilienceLayer::new()
                    .circuit_breaker(breaker)
                    .layer(upstream),
            ),
            false => Client::new(breaker.layer(upstream)),
        };
        join_all((0..30).map(|n| timeout(secs(10), client.send(item(n))))).await;
        assert_eq!(circuit.state(), CircuitState::Open, "preset: {in_preset}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_adaptive_limit_is_not_cut_by_failures_that_do_not_depend_on_load() {
    let layer = ResilienceLayer::new().concurrency_limit(ConcurrencyLimitLayer::adaptive());
    let client = Client::new(layer.layer(failing_fast(0.1)));
    let run = client.arrivals(ms(5), 12_000, item).await;
    // One call in 10,000 fails four times.
    assert!(run.lost() <= 4, "{}", run.lost());
    let slowest = run.slowest_among(|n| n > 6000);
    assert!(slowest < secs(2), "{slowest:?}");
}

#[tokio::test(start_paused = true)]
async fn a_server_is_refused_at_once_in_a_long_outage_and_recovers_soon_after() {
    for stack in STACKS {
        let client = stack.over(&down_for(20_000, 0));
        let run = client.arrivals(ms(20), 1500, item).await;
        let late = &run.calls[500..900];
        let at_once = late.iter().filter(|(_, took)| *took <= ms(10)).count();
        assert!(2 * at_once > late.len(), "{stack:?}: {at_once}");
        assert!(late.iter().all(|(_, took)| *took <= secs(3)), "{stack:?}");
        assert_eq!(run.lost_among(|n| n >= 1075), 0, "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_waits_no_longer_than_the_limit_for_an_upstream_that_stays_dead() {
    let breaker = CircuitBreakerLayer::new().max_wait(secs(5));
    let layer = ResilienceLayer::new().circuit_breaker(breaker);
    let client = Client::new(layer.layer(Upstream::new([503])));
    let run = client.batch(50, 50, item).await;
    assert_eq!(run.lost(), 50);
    // The three backoffs add up to 1.4 s at most.
    assert!(
        (secs(3)..=ms(6400)).contains(&run.elapsed),
        "{:?}",
        run.elapsed
    );
}

#[tokio::test(start_paused = true)]
async fn a_route_that_fails_long_before_the_others_answer_costs_them_nothing() {
    for stack in STACKS {
        for seconds in [3, 7, 25] {
            let client = stack.over(&Upstream::from_fn(move |request| {
                match request.uri.path().starts_with("/reports") {
                    true => Reply::status(500).delay(ms(2)),
                    false => Reply::ok().delay(secs(seconds)),
                }
            }));
            let mut is_bad = chance(0.55);
            let bad: Vec<_> = (0..5000).map(|_| is_bad()).collect();
            let job = |n: usize| {
                get(format!(
                    "{URL}{}/{n}",
                    if bad[n] { "reports" } else { "items" }
                ))
            };
            let run = client.arrivals(ms(15), bad.len(), job).await;
            assert_eq!(run.lost_among(|n| !bad[n]), 0, "{stack:?}, {seconds} s");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_credentials_failures_do_not_cut_off_another() {
    let cases = [
        (ResilienceLayer::new(), Reply::status(500)),
        (ResilienceLayer::proxy(), Reply::reset()),
    ];
    for (layer, failure) in cases {
        let client = layer.layer(Upstream::from_fn(move |request| {
            let is_broken = request.header("authorization") == Some("broken");
            let reply = if is_broken {
                failure.clone()
            } else {
                Reply::ok()
            };
            reply.delay(ms(20))
        }));
        let calls = (0..2000).map(async |number| {
            tokio::time::sleep(ms(25 * number as u64)).await;
            let user = if number % 20 == 19 { "sound" } else { "broken" };
            let mut request = item(number);
            (request.headers_mut()).insert("authorization", user.parse().unwrap());
            let result = tower::ServiceExt::oneshot(client.clone(), request).await;
            result.is_ok_and(|response| response.status() == 200)
        });
        let succeeded = join_all(calls).await.into_iter().filter(|ok| *ok).count();
        assert_eq!(succeeded, 100);
    }
}
