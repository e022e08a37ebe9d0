//! A deadline costs no more calls than it must.

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tower::Layer;
use tower_steady::testing::{Reply, Upstream, seed_jitter};
use tower_steady::{ConcurrencyLimitLayer, RateLimitLayer, ResilienceLayer};

use crate::outages::down_for;
use crate::sample::is_no_worse_than_bare;
use crate::scenario::Kind;
use crate::simulation::Subject;
use crate::support::{ms, secs};
use crate::workload::{Bucket, Client, chance, item, item_number, throttled};

fn with_deadline(deadline: Duration, upstream: &Upstream) -> Client {
    seed_jitter(1);
    Client::new(
        ResilienceLayer::new()
            .deadline(deadline)
            .layer(upstream.clone()),
    )
}

#[tokio::test(start_paused = true)]
async fn under_overload_the_quota_goes_to_calls_that_can_still_be_answered() {
    let mut bucket = Bucket::new(50.0, 50.0);
    let upstream = Upstream::from_fn(move |_| match bucket.take(1.0) {
        Ok(()) => Reply::ok().delay(ms(300)),
        Err(_) => Reply::status(429).delay(ms(2)),
    });
    // 100 calls a second for a minute, of which the quota allows half.
    let run = with_deadline(secs(2), &upstream)
        .arrivals(ms(10), 6000, item)
        .await;
    let done = 6000 - run.lost();
    assert!(done >= 2700, "{done} of 3,000");
}

#[tokio::test(start_paused = true)]
async fn a_batch_does_not_drain_its_jobs_into_a_pause() {
    let mut window = None;
    let upstream = Upstream::from_fn(move |request| {
        match request.at - *window.get_or_insert(request.at) < secs(10) {
            true => throttled(10).delay(ms(2)),
            false => Reply::ok().delay(ms(20)),
        }
    });
    let lost = with_deadline(secs(2), &upstream)
        .batch(4, 2000, item)
        .await
        .lost();
    assert!(lost <= 60, "{lost}");
}

#[tokio::test(start_paused = true)]
async fn a_batch_does_not_drain_its_jobs_into_an_open_circuit() {
    let client = with_deadline(ms(300), &down_for(5000, 50));
    // Each worker loses a job for each deadline of the outage and of the last open period.
    let lost = client.batch(4, 2000, item).await.lost();
    assert!(lost <= 150, "{lost}");
}

#[tokio::test(start_paused = true)]
async fn a_guessed_rate_does_not_cost_a_call_its_only_attempt() {
    let refusing = || {
        let mut refuses = chance(0.7);
        Upstream::from_fn(move |_| Reply::status(if refuses() { 429 } else { 200 }).delay(ms(20)))
    };
    let bare = Client::new(refusing())
        .arrivals(ms(40), 500, item)
        .await
        .lost();
    let lost = with_deadline(secs(1), &refusing())
        .arrivals(ms(40), 500, item)
        .await
        .lost();
    assert!(lost <= bare, "{lost} lost, and {bare} with no middleware");
}

/// Answers take `mean`, give or take `spread` of it.
fn varied(mean: Duration, spread: f64) -> impl FnMut() -> Reply + Send {
    let mut random = SmallRng::seed_from_u64(1);
    move || Reply::ok().delay(mean.mul_f64(1.0 + spread * random.random_range(-1.0..1.0)))
}

#[tokio::test(start_paused = true)]
async fn under_overload_a_limit_that_the_user_set_goes_to_calls_that_can_still_be_answered() {
    for (mean, spread) in [(ms(300), 0.0), (ms(300), 0.8), (ms(1000), 0.5)] {
        let preset = || ResilienceLayer::new().deadline(secs(2));
        let slots = (50.0 * mean.as_secs_f64()) as u32;
        for (limit, layer) in [
            ("rate", preset().rate_limit(RateLimitLayer::per_second(50))),
            (
                "slots",
                preset().concurrency_limit(ConcurrencyLimitLayer::new(slots)),
            ),
        ] {
            let mut answer = varied(mean, spread);
            let client = Client::new(layer.layer(Upstream::from_fn(move |_| answer())));
            let done = 6000 - client.arrivals(ms(10), 6000, item).await.lost();
            assert!(done >= 2700, "{limit}, {mean:?}, {spread}: {done} of 3,000");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_hung_call_does_not_get_the_next_ones_refused_by_a_rate_with_room() {
    let upstream = Upstream::from_fn(|request| match item_number(&request.uri) % 50 {
        7 => Reply::ok().delay(secs(60)),
        _ => Reply::ok().delay(ms(50)),
    });
    let preset = ResilienceLayer::new().deadline(secs(1));
    let client = Client::new(
        preset
            .rate_limit(RateLimitLayer::per_second(50))
            .layer(upstream),
    );
    let run = client.batch(10, 1000, item).await;
    assert_eq!(run.lost_among(|n| n % 50 != 7), 0);
}

#[tokio::test(start_paused = true)]
async fn under_overload_a_quota_leaves_time_for_the_slower_answers_too() {
    let (mut bucket, mut answer) = (Bucket::new(20.0, 20.0), varied(ms(700), 0.8));
    let upstream = Upstream::from_fn(move |_| match bucket.take(1.0) {
        Ok(()) => answer(),
        Err(_) => Reply::status(429).delay(ms(2)),
    });
    let client = with_deadline(secs(2), &upstream);
    let done = 6000 - client.arrivals(ms(33), 6000, item).await.lost();
    assert!(done >= 3600, "{done} of 3,960");
}

#[tokio::test(start_paused = true)]
async fn a_delay_that_was_named_for_other_calls_costs_few_that_cannot_outlast_it() {
    for (share, delay) in [(0.1, 8), (0.6, 1), (0.8, 5), (0.8, 40)] {
        let busy_ids = || {
            let mut is_busy = chance(share);
            let busy: Vec<_> = (0..3000).map(|n| n < 3 || is_busy()).collect();
            Upstream::from_fn(move |request| match busy[item_number(&request.uri)] {
                true => throttled(delay).delay(ms(3)),
                false => Reply::ok().delay(ms(30)),
            })
        };
        let done = async |client: Client| 3000 - client.arrivals(ms(20), 3000, item).await.lost();
        let bare = done(Client::new(busy_ids())).await;
        let ours = done(with_deadline(ms(900), &busy_ids())).await;
        assert!(
            100 * ours >= 98 * bare,
            "{share}, {delay} s: {ours}, and {bare} with no middleware"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn few_of_the_calls_that_cannot_outlast_a_true_delay_are_sent() {
    let upstream = Upstream::new([throttled(30).delay(ms(3))]);
    let run = with_deadline(secs(1), &upstream)
        .arrivals(ms(20), 1000, item)
        .await;
    let sent = upstream.request_count();
    assert!(sent <= 30, "{sent} of {}", run.lost());
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_has_refused_no_call_costs_none_its_only_attempt() {
    let mut left = 20u32;
    let upstream = Upstream::from_fn(move |_| {
        left = left.saturating_sub(1);
        let quota = format!("limit=20, remaining={left}, reset=10");
        Reply::ok().header("ratelimit", quota).delay(ms(50))
    });
    let run = with_deadline(secs(1), &upstream)
        .arrivals(ms(20), 1000, item)
        .await;
    assert_eq!(run.lost(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_batch_does_not_drain_its_jobs_into_a_rate_that_the_user_set() {
    for workers in [15, 21, 30] {
        let preset = ResilienceLayer::new().deadline(secs(2));
        let layer = preset.rate_limit(RateLimitLayer::per_second(10));
        let client = Client::new(layer.layer(Upstream::new([Reply::ok().delay(ms(80))])));
        // Twenty calls fit in the queue, and each other worker loses a job for each deadline.
        let done = 600 - client.batch(workers, 600, item).await.lost();
        assert!(
            done >= 560 * 20 / workers.max(20) - 30,
            "{workers} workers: {done}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_drains_refuses_no_call_that_may_be_answered_in_time() {
    let preset = ResilienceLayer::new().deadline(secs(2));
    let layer = preset.rate_limit(RateLimitLayer::per_second(20));
    let mut answer = varied(ms(1400), 0.1);
    let client = Client::new(layer.layer(Upstream::from_fn(move |_| answer())));
    assert_eq!(client.batch(8, 500, item).await.lost(), 0);
}

#[tokio::test(start_paused = true)]
async fn one_tenant_over_its_quota_does_not_cost_the_others_their_calls() {
    let tenants = || {
        let mut bucket = Bucket::new(8.0, 8.0);
        Upstream::from_fn(move |request| {
            match item_number(&request.uri).is_multiple_of(2) && bucket.take(1.0).is_err() {
                true => throttled(1).delay(ms(10)),
                false => Reply::ok().delay(ms(80)),
            }
        })
    };
    let done = async |client: Client| 3600 - client.arrivals(ms(25), 3600, item).await.lost();
    let bare = done(Client::new(tenants())).await;
    let ours = done(with_deadline(secs(2), &tenants())).await;
    assert!(
        100 * ours >= 97 * bare,
        "{ours}, and {bare} with no middleware"
    );
}

#[tokio::test(start_paused = true)]
async fn a_circuit_that_slow_failures_opened_holds_no_call_that_has_time_for_only_one_answer() {
    let blip = || {
        let mut started = None;
        Upstream::from_fn(move |request| {
            let is_down = request.at - *started.get_or_insert(request.at) < secs(2);
            Reply::status(if is_down { 500 } else { 200 }).delay(secs(8))
        })
    };
    let client = with_deadline(secs(10), &blip());
    // The first job of each worker has no time for a retry.
    assert_eq!(client.batch(100, 600, item).await.lost(), 100);
}

#[test]
fn a_retry_that_runs_out_of_time_is_not_taken_for_a_hang() {
    is_no_worse_than_bare(Subject::Deadline, &Kind::COMMON, &[9_100_923, 9_108_450]);
}

#[test]
fn a_call_with_no_time_for_a_slow_probe_is_sent_late_in_an_outage_too() {
    is_no_worse_than_bare(Subject::Deadline, &Kind::COMMON, &[9_102_355, 9_108_362]);
}

#[test]
fn a_call_whose_answer_takes_most_of_its_time_hardly_waits_for_a_quota() {
    is_no_worse_than_bare(Subject::Deadline, &Kind::COMMON, &[9_108_932, 9_109_931]);
}
