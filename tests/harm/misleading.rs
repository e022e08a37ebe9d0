//! Trouble that looks like a shared quota or an outage, and is not.

use tokio::time::Instant;
use tower::Layer;
use tower_steady::testing::{Reply, Upstream, seed_jitter};
use tower_steady::{RateLimitLayer, ResilienceLayer};

use crate::outages::poisoned;
use crate::sample::is_no_worse_than_bare;
use crate::scenario::Kind;
use crate::simulation::Subject;
use crate::support::{URL, get, ms, secs};
use crate::workload::{Bucket, Client, STACKS, chance, item, item_number, throttled};

#[tokio::test(start_paused = true)]
async fn calls_are_let_go_when_most_are_refused_at_any_rate() {
    for stack in STACKS {
        for share in [0.5, 0.75, 0.9] {
            let mut refuses = chance(share);
            let upstream = Upstream::from_fn(move |_| {
                Reply::status(if refuses() { 429 } else { 200 }).delay(ms(20))
            });
            let run = stack.over(&upstream).arrivals(ms(50), 4000, item).await;
            let (lost, sent) = (run.lost(), upstream.request_count());
            assert!(
                (lost as f64) < 4000.0 * share && sent < 8000,
                "{stack:?}, {share}: {lost} lost, {sent} sent"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_on_one_id_does_not_slow_the_others() {
    for stack in STACKS {
        for refusal in [429.into(), throttled(1)] {
            let mut bucket = Bucket::new(5.0, 5.0);
            let client = stack.over(&Upstream::from_fn(move |request| {
                match item_number(&request.uri) == 0 && bucket.take(1.0).is_err() {
                    true => Reply::clone(&refusal).delay(ms(2)),
                    false => Reply::ok().delay(ms(20)),
                }
            }));
            let job = |n| item(n * (n % 2));
            let run = client.arrivals(ms(50), 1000, job).await;
            assert_eq!(run.lost(), 0, "{stack:?}");
            assert_eq!(run.slowest_among(|n| n % 2 == 1 && n > 100), ms(20));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_id_whose_quota_is_spent_does_not_stop_the_others() {
    for stack in STACKS {
        let mut is_spent = false;
        let client = stack.over(&Upstream::from_fn(move |request| {
            let (status, remaining) = match item_number(&request.uri) {
                0 if std::mem::replace(&mut is_spent, true) => (429, 0),
                0 => (200, 0),
                _ => (200, 99),
            };
            let quota = format!("limit=100, remaining={remaining}, reset=900");
            (Reply::status(status).header("ratelimit", quota)).delay(ms(20))
        }));
        let run = client.arrivals(ms(50), 400, |n| item(n * (n % 2))).await;
        assert_eq!(run.lost_among(|n| n % 2 == 1), 0, "{stack:?}");
        assert_eq!(run.slowest_among(|n| n % 2 == 1), ms(20), "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_delay_that_most_ids_are_given_costs_the_rest_no_call() {
    for stack in STACKS {
        let client = stack.over(&Upstream::from_fn(|request| {
            match item_number(&request.uri) % 4 {
                0 => Reply::ok().delay(ms(20)),
                _ => Reply::status(503).header("retry-after", "30").delay(ms(2)),
            }
        }));
        let run = client.arrivals(ms(50), 4000, item).await;
        assert_eq!(run.lost_among(|n| n % 4 == 0), 0, "{stack:?}");
        assert_eq!(run.slowest_among(|n| n % 4 == 0 && n > 3000), ms(20));
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_is_never_enforced_is_not_obeyed_for_long() {
    for stack in STACKS {
        for reset in [1, 60, 3600] {
            let quota = format!("limit=100, remaining=0, reset={reset}");
            let reply = Reply::ok().header("ratelimit", quota).delay(ms(20));
            let client = stack.over(&Upstream::new([reply]));
            let run = client.arrivals(ms(200), 2000, item).await;
            assert_eq!(run.lost(), 0, "{stack:?}, {reset} s");
            assert_eq!(run.slowest_among(|n| n > 200), ms(20), "{reset} s");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_moment_of_503s_with_a_long_delay_costs_only_the_calls_that_got_one() {
    for stack in STACKS {
        let start = Instant::now();
        let client = stack.over(&Upstream::from_fn(move |request| {
            match (request.at - start).as_secs() {
                10 => Reply::status(503)
                    .header("retry-after", "3600")
                    .delay(ms(2)),
                _ => Reply::ok().delay(ms(20)),
            }
        }));
        let run = client.arrivals(ms(50), 800, item).await;
        assert!(run.lost() <= 3, "{stack:?}: {}", run.lost());
    }
}

#[tokio::test(start_paused = true)]
async fn many_routes_that_always_fail_cost_a_rare_one_nothing() {
    for stack in STACKS {
        let client = stack.over(&Upstream::from_fn(|request| {
            let works = request.uri.path().starts_with("/a/");
            Reply::status(if works { 200 } else { 500 }).delay(ms(20))
        }));
        let section = |n| char::from(b'a' + (n % 25) as u8);
        let job = |n| get(format!("{URL}{}/{n}", section(n)));
        let run = client.arrivals(ms(10), 4000, job).await;
        assert_eq!(run.lost_among(|n| n % 25 == 0), 0, "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_gets_past_hundreds_of_bad_jobs() {
    for stack in STACKS {
        let client = stack.over(&poisoned(1000..1600));
        let run = client.batch(8, 3000, item).await;
        assert_eq!(run.lost(), 600, "{stack:?}");
        assert!(run.elapsed < secs(180), "{stack:?}: {:?}", run.elapsed);
    }
}

#[tokio::test(start_paused = true)]
async fn small_quotas_for_each_id_hold_back_no_id_that_is_called_once() {
    for stack in STACKS {
        for (reset, latency) in [(600, ms(20)), (1, secs(5))] {
            let quota = format!("limit=2, remaining=1, reset={reset}");
            let reply = Reply::ok().header("ratelimit", quota).delay(latency);
            let client = stack.over(&Upstream::new([reply]));
            let run = client.arrivals(ms(50), 400, item).await;
            assert_eq!(run.lost(), 0, "{stack:?}, {reset} s");
            assert_eq!(run.slowest_among(|n| n > 200), latency, "{reset} s");
        }
    }
}

#[test]
fn a_call_that_has_waited_in_vain_on_a_guess_is_sent() {
    is_no_worse_than_bare(Subject::New, &Kind::MISLEADING, &[1108, 1429, 6_000_204]);
    is_no_worse_than_bare(Subject::Llm, &Kind::MISLEADING, &[1685, 2053, 3143, 5772]);
}

#[test]
fn the_503s_that_most_ids_are_given_open_no_circuit_on_the_rest() {
    is_no_worse_than_bare(Subject::New, &Kind::MISLEADING, &[6_000_046]);
    is_no_worse_than_bare(Subject::Llm, &Kind::MISLEADING, &[1424, 2107]);
}

#[test]
fn a_quota_that_no_route_enforces_costs_slow_calls_nothing() {
    is_no_worse_than_bare(Subject::Llm, &Kind::MISLEADING, &[6_000_055]);
}

#[test]
fn busy_ids_with_quotas_of_their_own_cost_no_other_id_its_call() {
    is_no_worse_than_bare(Subject::New, &Kind::MISLEADING, &[804, 2807, 5952]);
    is_no_worse_than_bare(Subject::Llm, &Kind::MISLEADING, &[1083, 4246, 5493, 9322]);
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_one_route_does_not_enforce_is_not_tested_on_each_of_the_others() {
    for stack in STACKS {
        let quota = "limit=5, remaining=0, reset=1";
        let reply = Reply::ok().header("ratelimit", quota).delay(ms(20));
        let job = |n| get(format!("{URL}{}/{n}", char::from(b'a' + (n % 6) as u8)));
        let run = stack
            .over(&Upstream::new([reply]))
            .batch(4, 2000, job)
            .await;
        // The answers take 10 s, and the first trial goes after 30 s of waiting.
        assert!(run.elapsed < secs(45), "{stack:?}: {:?}", run.elapsed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_few_bad_jobs_that_answer_503_slowly_do_not_set_a_rate_for_the_rest() {
    for stack in STACKS {
        let upstream = Upstream::from_fn(|request| {
            let number = item_number(&request.uri);
            let is_bad = (200..225).contains(&number);
            let took = ms(1400 + (number as u64 * 7919) % 600);
            Reply::status(if is_bad { 503 } else { 200 }).delay(took)
        });
        let run = stack.over(&upstream).batch(70, 5000, item).await;
        assert_eq!(run.lost(), 25, "{stack:?}");
        assert!(run.elapsed < secs(140), "{stack:?}: {:?}", run.elapsed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_that_the_user_set_does_not_keep_calls_paced_in_vain() {
    for share in [0.7, 0.8, 0.85] {
        seed_jitter(1);
        let mut refuses = chance(share);
        let status = move |_: &_| Reply::status(if refuses() { 429 } else { 200 }).delay(ms(20));
        let layer = ResilienceLayer::new().rate_limit(RateLimitLayer::per_second(200));
        let client = Client::new(layer.layer(Upstream::from_fn(status)));
        let run = client.arrivals(ms(50), 4000, item).await;
        let slow = run
            .calls
            .iter()
            .filter(|(_, took)| *took > secs(10))
            .count();
        assert!(slow < 2000, "{share}: {slow} took over 10 s");
        assert!(
            (run.lost() as f64) < share * 4000.0,
            "{share}: {}",
            run.lost()
        );
    }
}
