//! The preset and the layers stacked in the documented order agree on drawn workloads.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceBuilder};
use tower_steady::telemetry::Event;
use tower_steady::testing::{Reply, Upstream, seed_jitter};
use tower_steady::{
    CircuitBreakerLayer, ConcurrencyLimitLayer, Error, Failover, FallbackLayer, HedgeLayer,
    IdempotencyKeyLayer, RateLimitLayer, ReportExt, ResilienceLayer, RetryLayer, TimeoutLayer,
};

use crate::fixtures::*;

const DEADLINE: Duration = secs(8);
const ATTEMPT: Duration = secs(1);

/// Every event, request and result of one run, with its time.
#[derive(Clone)]
struct Journal(Instant, Arc<Mutex<Vec<String>>>);

impl Journal {
    fn write(&self, entry: impl Debug) {
        let line = format!("{:?} {entry:?}", self.0.elapsed());
        self.1.lock().unwrap().push(line);
    }

    fn hook(&self) -> impl Fn(&Event<'_>) + Send + Sync + use<> {
        let journal = self.clone();
        move |event| journal.write(event)
    }

    /// A server whose share of faults is drawn too, so that some runs are outages.
    fn server(&self, name: &'static str, seed: u64) -> Upstream {
        let (journal, mut rng) = (self.clone(), SmallRng::seed_from_u64(seed));
        let trouble = rng.random_range(0.0..1.2);
        Upstream::from_fn(move |request| {
            journal.write((name, &request.uri, request.header("idempotency-key")));
            let reply = match rng.random_range(0..10) {
                _ if rng.random::<f64>() > trouble => Reply::ok().body("fine"),
                0 => Reply::hang(),
                1 => Reply::refuse(),
                2 => Reply::lose_answer(),
                3 => throttle("2"),
                4 => Reply::status(429),
                5 => Reply::status(404),
                6 => Reply::ok().body("half").then_cut_off(),
                _ => Reply::status(503).body("later"),
            };
            reply.delay(ms(rng.random_range(1..400)))
        })
    }

    async fn play<S, B>(&self, client: S, seed: u64)
    where
        S: Service<Request<Full<Bytes>>, Response = Response<B>, Error = Error> + Clone,
        B: http_body::Body<Error = Error>,
    {
        seed_jitter(seed);
        let mut rng = SmallRng::seed_from_u64(!seed);
        let calls = (0..40).map(|number| {
            let (start, url) = (ms(rng.random_range(0..4000)), format!("{URL}{number}"));
            let mut request = post(url, "tea");
            *request.method_mut() = ["GET", "POST", "LOCK"][rng.random_range(0..3)]
                .parse()
                .unwrap();
            let calling = call(&client, request);
            async move {
                sleep(start).await;
                let result = calling.await;
                let report = result.report();
                let ending = match result {
                    Ok(response) => Ok((response.status(), response.collect().await.err())),
                    Err(error) => Err(error),
                };
                self.write((number, report, ending));
            }
        });
        join_all(calls.collect::<Vec<_>>()).await;
    }
}

fn keys() -> IdempotencyKeyLayer {
    let count = Mutex::new(0..);
    IdempotencyKeyLayer::new().generator(move || format!("{:?}", count.lock().unwrap().next()))
}

fn fallback(journal: &Journal, seed: u64) -> FallbackLayer {
    let backup = TimeoutLayer::new(ATTEMPT).layer(journal.server("backup", seed + 1));
    FallbackLayer::new().fail_over(Failover::to(backup))
}

async fn preset(journal: Journal, seed: u64) {
    let layer = ResilienceLayer::new()
        .deadline(DEADLINE)
        .idempotency_keys_with(keys())
        .fallback(fallback(&journal, seed))
        .hedge(HedgeLayer::after(ms(300)))
        .circuit_breaker(CircuitBreakerLayer::new().consecutive_failures(6))
        .concurrency_limit(ConcurrencyLimitLayer::new(4))
        .rate_limit(RateLimitLayer::per_second(15))
        .attempt_timeout(ATTEMPT)
        .on_event(journal.hook());
    let client = layer.layer(journal.server("primary", seed));
    journal.play(client, seed).await;
}

async fn stacked(journal: Journal, seed: u64) {
    let hook = || journal.hook();
    let client = ServiceBuilder::new()
        .layer(TimeoutLayer::whole_call(DEADLINE))
        .layer(keys())
        .layer(fallback(&journal, seed).on_event(hook()))
        .layer(RetryLayer::new().on_event(hook()))
        .layer(HedgeLayer::after(ms(300)).on_event(hook()))
        .layer((CircuitBreakerLayer::new().consecutive_failures(6)).on_event(hook()))
        .layer(RateLimitLayer::adaptive().on_event(hook()))
        .layer(ConcurrencyLimitLayer::new(4).on_event(hook()))
        .layer((RateLimitLayer::per_second(15).follow_server(false)).on_event(hook()))
        .layer(TimeoutLayer::new(ATTEMPT))
        .service(journal.server("primary", seed));
    journal.play(client, seed).await;
}

fn run(stack: impl AsyncFnOnce(Journal)) -> Vec<String> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let journal = Journal(Instant::now(), Arc::default());
        stack(journal.clone()).await;
        journal.1.lock().unwrap().clone()
    })
}

#[test]
fn every_request_result_report_and_event_is_the_same() {
    let mut all = String::new();
    for seed in 0..150 {
        let in_preset = run(async |journal| preset(journal, seed).await);
        let by_hand = run(async |journal| stacked(journal, seed).await);
        for (line, (one, other)) in in_preset.iter().zip(&by_hand).enumerate() {
            assert_eq!(one, other, "seed {seed}, line {line}");
        }
        assert_eq!(in_preset.len(), by_hand.len(), "seed {seed}");
        all.extend(in_preset);
    }
    for kind in [
        "Recovered",
        "GaveUp",
        "Refused",
        "Queued",
        "Throttled",
        "CircuitChanged",
        "Hedged",
        "FailedOver",
    ] {
        assert!(all.contains(kind), "no run had the event {kind}");
    }
}
