//! Throttling holds back only the calls that it is shown to be about.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::join_all;
use http::Request;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep};
use tower_steady::ErrorKind;
use tower_steady::testing::{Reply, Upstream};

use crate::support::{URL, get, ms, secs};
use crate::workload::{Bucket, STACKS, Stack, chance, item, item_number, throttled};

#[tokio::test(start_paused = true)]
async fn refusals_that_do_not_depend_on_the_rate_slow_nobody_else() {
    for stack in STACKS {
        for share in [0.2, 0.3] {
            let (mut refuses, ends) = (chance(share), Instant::now() + secs(60));
            let client = stack.over(&Upstream::from_fn(move |request| {
                let status = if request.at < ends && refuses() {
                    429
                } else {
                    200
                };
                Reply::status(status).delay(ms(20))
            }));
            let run = client.arrivals(ms(20), 4000, item).await;
            // A loop with three retries loses the share to the fourth power.
            let lost = run.lost() as f64;
            assert!(lost <= 3000.0 * share.powi(4), "{stack:?}, {share}: {lost}");
            let afterwards = run.slowest_among(|n| n >= 3100);
            assert_eq!(afterwards, ms(20), "{stack:?}, {share}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_client_whose_first_calls_are_refused_by_chance_keeps_its_speed() {
    for stack in STACKS {
        let (mut refuses, mut seen) = (chance(0.12), 0);
        let client = stack.over(&Upstream::from_fn(move |_| {
            seen += 1;
            match seen <= 2 || (seen > 20 && refuses()) {
                true => Reply::status(429).delay(ms(2)),
                false => Reply::ok().delay(ms(40)),
            }
        }));
        let run = client.batch(20, 2000, item).await;
        // The answers take 4 s, and the backoffs about 2 s.
        assert!(run.elapsed < secs(15), "{stack:?}: {:?}", run.elapsed);
    }
}

#[tokio::test(start_paused = true)]
async fn rare_stray_refusals_do_not_wear_down_a_rate_that_a_run_started() {
    let mut held_for_long = Vec::new();
    for seed in 0..40 {
        let mut random = SmallRng::seed_from_u64(seed);
        let share = random.random_range(0.02..0.16);
        let (gap, latency) = (random.random_range(10..100), random.random_range(10..2500));
        let (run_at, mut seen) = (5000 / gap, 0);
        let client = Stack::Preset.over(&Upstream::from_fn(move |_| {
            seen += 1;
            let is_stray = seen > run_at && random.random_bool(share);
            match is_stray || (run_at..run_at + 6).contains(&seen) {
                true => Reply::status(429).delay(ms(2)),
                false => Reply::ok().delay(ms(latency)),
            }
        }));
        let jobs = 60_000 / gap as usize;
        let run = client.arrivals(ms(gap), jobs, item).await;
        assert!(run.lost() <= jobs / 100, "seed {seed}: {}", run.lost());
        held_for_long.extend((run.slowest_among(|_| true) > secs(60)).then_some(seed));
    }
    assert!(held_for_long.len() <= 1, "seeds {held_for_long:?}");
}

#[tokio::test(start_paused = true)]
async fn a_throttled_route_does_not_slow_the_others() {
    let spent = |reply: Reply| {
        (reply.header("x-rate-limit-limit", "15"))
            .header("x-rate-limit-remaining", "0")
            .header("x-ratelimit-reset-after", "900")
            .header("ratelimit", "\"search\";r=0;t=900")
    };
    for stack in STACKS {
        let replies = [
            429.into(),
            throttled(60),
            spent(429.into()),
            spent(Reply::ok()),
        ];
        for (kind, reply) in replies.into_iter().enumerate() {
            let client = stack.over(&Upstream::from_fn(move |request| {
                match request.uri.path() {
                    "/search" => reply.clone().delay(ms(5)),
                    _ => Reply::ok().delay(ms(20)),
                }
            }));
            let job = |n| match n % 10 {
                0 => get(format!("{URL}search")),
                _ => item(n),
            };
            let run = client.arrivals(ms(20), 2000, job).await;
            let others = (
                run.lost_among(|n| n % 10 > 0),
                run.slowest_among(|n| n % 10 > 0),
            );
            assert_eq!(others, (0, ms(20)), "{stack:?}, reply {kind}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_call_that_is_always_told_to_wait_does_not_slow_the_others() {
    for stack in STACKS {
        let client = stack.over(&Upstream::from_fn(|request| {
            match item_number(&request.uri) {
                50 => throttled(60),
                _ => Reply::ok().delay(ms(20)),
            }
        }));
        let run = client.arrivals(ms(100), 3000, item).await;
        assert_eq!(run.lost(), 1, "{stack:?}");
        assert_eq!(run.slowest_among(|n| n != 50), ms(20), "{stack:?}");
    }
}

/// Refuses with `status` above 50 requests a second, and counts the refusals.
pub fn limiter(status: u16, burst: f64) -> (Upstream, Arc<AtomicUsize>) {
    let (mut bucket, refused) = (Bucket::new(burst, 50.0), Arc::new(AtomicUsize::new(0)));
    let count = refused.clone();
    let upstream = Upstream::from_fn(move |_| {
        if bucket.take(1.0).is_ok() {
            return Reply::ok().delay(ms(20));
        }
        count.fetch_add(1, Relaxed);
        Reply::status(status).delay(ms(2))
    });
    (upstream, refused)
}

/// A word for each number, since a path segment with a digit is taken for an id.
fn word(number: usize) -> String {
    let letter = |digit: u8| char::from(digit - b'0' + b'a');
    number.to_string().bytes().map(letter).collect()
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_routes_share_is_found_however_many_they_are() {
    for stack in STACKS {
        for routes in [2, 10, 3000] {
            let (upstream, refused) = limiter(429, 50.0);
            let job = |n| get(format!("{URL}{}", word(n % routes)));
            let run = stack.over(&upstream).batch(50, 3000, job).await;
            let (lost, refused, took) = (run.lost(), refused.load(Relaxed), run.elapsed);
            assert!(
                lost == 0 && refused <= 333 && took <= secs(75),
                "{stack:?}, {routes} routes: {lost} lost, {refused} refused, {took:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_so_many_routes_have_a_quota_of_their_own() {
    for stack in STACKS {
        let spent = |status| Reply::status(status).header("ratelimit", "\"a\";r=0;t=900");
        let mut replies = vec![spent(200); 33];
        replies.push(spent(429));
        let upstream = Upstream::new(replies);
        let run = (stack.over(&upstream))
            .batch(1, 100, |n| get(format!("{URL}{}", word(n))))
            .await;
        // Past the 32 that are tracked, routes share one quota. One call spends it and one tests it.
        assert_eq!(upstream.request_count(), 34, "{stack:?}");
        assert_eq!(run.lost_among(|n| n <= 32), 0, "{stack:?}");
        assert_eq!(run.lost(), 67, "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn users_that_differ_only_in_a_key_or_an_oauth_token_are_kept_apart() {
    let by_key = |user: &str, nonce: u32| Request::get(format!("{URL}?n={nonce}&key={user}"));
    let by_token = |user: &str, nonce: u32| {
        let value = format!(
            r#"OAuth oauth_consumer_key="app", oauth_nonce="{nonce}", oauth_token="{user}""#
        );
        Request::get(URL).header("authorization", value)
    };
    for stack in STACKS {
        for request in [by_key, by_token] {
            let client = stack.over(&Upstream::new([throttled(3600), Reply::ok()]));
            let call = |user, n| client.send(request(user, n).body(Default::default()).unwrap());
            assert_eq!(call("ann", 1).await, Ok(429));
            assert_eq!(call("ann", 2).await, Err(ErrorKind::RateLimited));
            assert_eq!(call("bob", 3).await, Ok(200));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_token_on_every_call_does_not_escape_pacing() {
    for stack in STACKS {
        let upstream = Upstream::new([Reply::status(429).delay(ms(5))]);
        let job = |n| {
            let request = Request::get(URL).header("authorization", format!("Bearer {n}"));
            request.body(Default::default()).unwrap()
        };
        stack.over(&upstream).arrivals(ms(10), 3000, job).await;
        let sent = upstream.request_count();
        assert!(sent < 600, "{stack:?}: {sent} requests for 3,000 calls");
    }
}

#[tokio::test(start_paused = true)]
async fn a_limiter_that_answers_503_is_treated_as_a_quota() {
    for stack in STACKS {
        for (burst, workers) in [(5.0, 20), (20.0, 50), (20.0, 200), (100.0, 30)] {
            let (upstream, refused) = limiter(503, burst);
            let run = stack.over(&upstream).batch(workers, 3000, item).await;
            let (lost, refused, took) = (run.lost(), refused.load(Relaxed), run.elapsed);
            assert!(
                lost == 0 && refused <= 600 && took <= secs(75),
                "{stack:?}, burst {burst}, {workers} workers: {lost} lost, {refused} refused, {took:?}"
            );
        }
    }
}

/// Where one worker alone can use the whole rate, the others' jobs look like bad requests at first.
#[tokio::test(start_paused = true)]
async fn a_limiter_that_is_slow_to_be_recognised_costs_jobs_only_at_the_start() {
    for stack in STACKS {
        for (burst, workers) in [(1.0, 50), (20.0, 10)] {
            let run = stack
                .over(&limiter(503, burst).0)
                .batch(workers, 3000, item)
                .await;
            assert!(run.lost() <= 30, "{stack:?}, burst {burst}: {}", run.lost());
            assert_eq!(run.lost_among(|n| n >= 300), 0, "{stack:?}, burst {burst}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_few_workers_lose_few_jobs_to_a_limiter() {
    for stack in STACKS {
        for workers in [5, 7, 10] {
            for (status, allowed) in [(429, 0), (503, 30)] {
                let client = stack.over(&limiter(status, 20.0).0);
                let lost = client.batch(workers, 3000, item).await.lost();
                println!("{workers} workers, {status}: {lost} lost");
                assert!(lost <= allowed, "{stack:?}, {workers}, {status}: {lost}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_delay_that_every_503_names_holds_the_other_calls_too() {
    for stack in STACKS {
        let upstream = Upstream::new([Reply::status(503).header("retry-after", "60").delay(ms(5))]);
        let client = stack.over(&upstream);
        let (run, sent) = tokio::join!(client.arrivals(ms(100), 500, item), async {
            sleep(secs(59)).await;
            upstream.set_script([200]);
            upstream.request_count()
        });
        assert!(sent <= 10, "{stack:?}: {sent} sent");
        assert_eq!(run.lost(), 0, "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_credential_that_is_refused_again_and_again_holds_back_no_new_one() {
    for stack in STACKS {
        let client = stack.over(&Upstream::from_fn(|request| {
            match request.header("x-api-key") {
                Some("ann") => throttled(3600),
                _ => Reply::ok(),
            }
        }));
        let from = |user| {
            Request::get(URL)
                .header("x-api-key", user)
                .body(Default::default())
                .unwrap()
        };
        client.arrivals(secs(1), 100, |_| from("ann")).await;
        assert_eq!(
            client.timed(from("bob")).await,
            (Ok(200), ms(0)),
            "{stack:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_hours_delay_for_the_first_job_does_not_drain_the_batch() {
    for stack in STACKS {
        let upstream = Upstream::new([throttled(3600), Reply::ok().delay(ms(20))]);
        let lost = stack.over(&upstream).batch(4, 1000, item).await.lost();
        assert!(lost <= 10, "{stack:?}: {lost}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_delay_that_proves_far_too_long_does_not_leave_a_low_rate() {
    for stack in STACKS {
        let mut bucket = Bucket::new(10.0, 45.0);
        let client = stack.over(&Upstream::from_fn(move |_| match bucket.take(1.0) {
            Ok(()) => Reply::ok().delay(ms(80)),
            Err(_) => throttled(60).delay(ms(10)),
        }));
        // One burst overruns the bucket, which the steady calls fit.
        let (_, run) = tokio::join!(
            async {
                sleep(secs(10)).await;
                client.batch(30, 30, item).await
            },
            client.arrivals(ms(25), 3600, item)
        );
        let slow = run
            .calls
            .iter()
            .filter(|(_, took)| *took > secs(10))
            .count();
        assert!(
            run.lost() == 0 && slow <= 200,
            "{stack:?}: {} lost, {slow} slow",
            run.lost()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_bucket_that_advertises_when_it_will_be_full_is_one_quota() {
    for stack in STACKS {
        let mut bucket = Bucket::new(100.0, 25.0);
        let upstream = Upstream::from_fn(move |request| {
            let took = ms(40 + (item_number(&request.uri) as u64 * 7919) % 250);
            let reply = match bucket.take(1.0) {
                Ok(()) => Reply::ok().delay(took),
                Err(_) => throttled(1).delay(ms(10)),
            };
            let (left, reset) = (bucket.level.floor(), bucket.seconds_until_full().ceil());
            reply.header(
                "ratelimit",
                format!("limit=100, remaining={left}, reset={reset}"),
            )
        });
        // Uneven arrivals let the count rise and fall, and the answers come out of order.
        let (client, mut arrives) = (stack.over(&upstream), chance(0.04));
        let times = (0..90_000).filter(|_| arrives()).enumerate();
        let calls = times.map(async |(job, at)| {
            sleep(ms(at)).await;
            client.send(item(job)).await
        });
        let endings = join_all(calls).await;
        assert!(endings.iter().all(|it| *it == Ok(200)), "{stack:?}");
        // The one test of whether the quota is enforced may find a refilled token, and free the queue.
        let refused = upstream.request_count() - endings.len();
        assert!(refused <= 500, "{stack:?}: {refused} refused");
    }
}

#[tokio::test(start_paused = true)]
async fn an_hours_delay_for_a_run_of_jobs_does_not_drain_the_batch() {
    for stack in STACKS {
        for (workers, bad) in [
            (1, 0..20),
            (1, 50..150),
            (8, 0..30),
            (8, 100..130),
            (40, 7..207),
        ] {
            let (name, count) = (format!("{stack:?}, {workers}, {bad:?}"), bad.len());
            let client = stack.over(&Upstream::from_fn(move |request| {
                match bad.contains(&item_number(&request.uri)) {
                    true => throttled(3600).delay(ms(2)),
                    false => Reply::ok().delay(ms(50)),
                }
            }));
            let lost = client.batch(workers, 1000, item).await.lost();
            assert!(lost <= count + count / 3 + workers, "{name}: {lost}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_tests_a_true_delay_of_an_hour_with_few_calls() {
    for stack in STACKS {
        let upstream = Upstream::new([throttled(3600).delay(ms(2))]);
        let run = stack.over(&upstream).batch(4, 5000, item).await;
        let sent = upstream.request_count();
        assert!(sent <= 50, "{stack:?}: {sent}");
        // Calls wait in the first 2 minutes, and the last of those for up to 5.
        assert!(run.elapsed < secs(420), "{stack:?}: {:?}", run.elapsed);
    }
}
