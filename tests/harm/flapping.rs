//! An upstream that goes down again and again, and the calls that wait for it.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower::Layer;
use tower_steady::testing::{Reply, Upstream, seed_jitter};
use tower_steady::{CircuitBreakerLayer, ResilienceLayer};

use crate::sample::is_no_worse_than_bare;
use crate::scenario::Kind;
use crate::simulation::Subject;
use crate::support::{ms, secs};
use crate::workload::{Bucket, Client, STACKS, item};

/// Answers `status` for the first `down` milliseconds of each `period`.
fn flapping(status: u16, down: u128, period: u128) -> Upstream {
    let started = Instant::now();
    Upstream::from_fn(
        move |request| match (request.at - started).as_millis() % period < down {
            true => Reply::status(status).delay(ms(4)),
            false => Reply::ok().delay(ms(70)),
        },
    )
}

#[tokio::test(start_paused = true)]
async fn an_upstream_that_is_down_every_few_seconds_is_not_paced_for_long() {
    for stack in STACKS {
        for (down, period) in [(600, 2300), (900, 3000), (2000, 4000)] {
            let run = stack
                .over(&flapping(503, down, period))
                .batch(4, 2400, item)
                .await;
            // The jobs take 42 s of the time that it is up.
            let least = secs(42).mul_f64(period as f64 / (period - down) as f64);
            let took = run.elapsed;
            assert!(took < 2 * least, "{stack:?}, {down} ms: {took:?}");
        }
    }
}

#[test]
fn writes_that_were_paced_in_vain_are_not_all_sent_into_the_next_outage() {
    is_no_worse_than_bare(
        Subject::Writes,
        &Kind::RAPID,
        &[200_358, 200_363, 200_379, 200_412],
    );
}

#[test]
fn the_circuit_does_not_fall_in_step_with_the_outages() {
    is_no_worse_than_bare(
        Subject::Writes,
        &Kind::RAPID,
        &[200_114, 200_326, 200_336, 200_473],
    );
}

#[tokio::test(start_paused = true)]
async fn the_circuit_stays_open_for_about_as_long_as_recurring_outages_last() {
    for stack in STACKS {
        let run = stack
            .over(&flapping(500, 100, 700))
            .batch(50, 20_000, item)
            .await;
        // The jobs take 28 s of the time that it is up, which is 33 s in all.
        assert!(run.elapsed < secs(50), "{stack:?}: {:?}", run.elapsed);
        assert_eq!(run.lost(), 0, "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_period_that_the_user_set_is_kept_however_short_the_outages() {
    seed_jitter(1);
    let upstream = flapping(500, 100, 1000);
    let breaker = CircuitBreakerLayer::new().open_for(ms(500));
    let layer = ResilienceLayer::new().circuit_breaker(breaker);
    let run = Client::new(layer.layer(upstream))
        .batch(50, 10_000, item)
        .await;
    // The jobs take 14 s, and the circuit is open for half of each second.
    assert!(run.elapsed > secs(25), "{:?}", run.elapsed);
}

/// The most requests in any 10 ms once the upstream is back, of 4,000 calls that wait for it.
async fn busiest_after_an_outage(layer: ResilienceLayer) -> usize {
    seed_jitter(1);
    let upstream = flapping(500, 1500, u128::MAX);
    let back = Instant::now() + ms(1500);
    let client = Client::new(layer.layer(upstream.clone()));
    let run = client
        .arrivals(Duration::from_micros(250), 4000, item)
        .await;
    assert_eq!(run.lost(), 0);
    let mut counts = [0; 1000];
    for request in upstream.requests().iter().filter(|it| it.at >= back) {
        counts[(request.at - back).as_millis() as usize / 10] += 1;
    }
    counts.into_iter().max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn calls_that_waited_for_the_circuit_do_not_all_leave_at_once() {
    let busiest = busiest_after_an_outage(ResilienceLayer::new()).await;
    assert!(busiest <= 50, "{busiest} in 10 ms");
}

/// A limiter of 50 a second that answers 503, as the upstream behind it does while it is down.
fn limited(is_down: fn(u128) -> bool) -> Upstream {
    let (started, mut bucket) = (Instant::now(), Bucket::new(10.0, 50.0));
    Upstream::from_fn(move |request| {
        match bucket.take(1.0).is_err() || is_down((request.at - started).as_millis()) {
            true => Reply::status(503).delay(ms(4)),
            false => Reply::ok().delay(ms(50)),
        }
    })
}

#[tokio::test(start_paused = true)]
async fn a_limiter_is_paced_again_after_each_outage() {
    for stack in STACKS {
        let upstream = limited(|millis| millis % 20_000 > 14_000);
        let run = stack.over(&upstream).batch(20, 4000, item).await;
        assert!(run.lost() < 40, "{stack:?}: {}", run.lost());
    }
}

#[tokio::test(start_paused = true)]
async fn short_outages_behind_a_limiter_do_not_wear_its_rate_down() {
    let upstream = || limited(|millis| millis > 3000 && millis % 2300 < 300);
    let lost = async |client: Client| client.arrivals(ms(16), 2400, item).await.lost();
    let bare = lost(Client::new(upstream())).await;
    for stack in STACKS {
        let ours = lost(stack.over(&upstream())).await;
        assert!(
            ours <= bare,
            "{stack:?}: {ours}, and {bare} with no middleware"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_its_turn_fails_once_the_circuit_is_forced_open() {
    seed_jitter(1);
    let layer = ResilienceLayer::new();
    let circuits = layer.circuits();
    let client = Client::new(layer.layer(flapping(500, 200, u128::MAX)));
    let force = async {
        sleep(ms(1000)).await;
        circuits.force_open();
    };
    let (run, ()) = tokio::join!(
        client.arrivals(Duration::from_micros(50), 6000, item),
        force
    );
    assert!(run.lost() > 1000, "{}", run.lost());
    assert!(run.elapsed < ms(1100), "{:?}", run.elapsed);
}
