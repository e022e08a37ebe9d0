//! One stack, a crowd of calls, and then a healthy upstream.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use tokio::time::{Instant, sleep};
use tower::ServiceExt;
use tower_steady::{Body, CircuitBreakerHandle, CircuitState, ReportExt, StopReason};

use super::caller::call;
use super::dice::Dice;
use super::gauge::Gauge;
use super::oracle::{Evidence, within_rate};
use super::plan::{HOSTS, Plan};
use super::stack::{Client, Settings};
use super::upstream::{Case, Upstream};
use crate::support::{ms, secs};

pub const CALLS: u64 = 50;

#[derive(Clone, Copy, PartialEq)]
pub enum Clock {
    Paused,
    Real,
}

/// How many calls ended in each way.
pub type Endings = BTreeMap<&'static str, u64>;

/// Panics with the seed and the evidence if a promise is broken.
pub async fn play(seed: u64, clock: Clock) -> Endings {
    let mut dice = Dice::new(seed);
    let settings = Settings::random(&mut dice);
    let (upstream, uploads) = (Upstream::default(), Arc::<Gauge>::default());
    let began = Instant::now();
    let (client, circuits) = settings.build(&mut dice, upstream.clone());
    let (spread, trouble) = (dice.pick(&[0, 100, 600]), dice.pick(&[10, 50, 90]));
    let calls: Vec<_> = (0..CALLS)
        .map(|_| {
            let case = Arc::new(Case {
                plan: Plan::random(&mut dice, spread, trouble),
                attempts: Default::default(),
            });
            let task = tokio::spawn(call(client.clone(), case.clone(), uploads.clone()));
            (case, task)
        })
        .collect();
    let check =
        |promise: &str, kept: bool| assert!(kept, "seed {seed} breaks \"{promise}\": {settings:?}");

    let mut ended = Vec::new();
    for (case, task) in calls {
        let ending = task.await;
        check("no panic", ending.is_ok());
        ended.push((case, ending.unwrap()));
    }
    let idle = upstream.in_flight.iter().all(|gauge| gauge.now() == 0);
    check("no attempt outlives its call", idle);
    check(
        "uploads are let go",
        soon(async || uploads.now() == 0).await,
    );

    let mut endings = Endings::new();
    let mut arrivals = HOSTS.map(|_| Vec::new());
    for (case, ending) in &ended {
        let attempts = case.attempts.lock();
        let evidence = Evidence {
            settings: &settings,
            plan: &case.plan,
            attempts: &attempts,
            ending,
            slack: match clock {
                Clock::Paused => Duration::from_nanos(1),
                Clock::Real => secs(30),
            },
        };
        if let Some(promise) = evidence.broken_promise() {
            panic!("seed {seed} breaks \"{promise}\": {evidence:?}");
        }
        let on_primary = attempts.iter().filter(|attempt| !attempt.on_backup);
        arrivals[case.plan.host].extend(on_primary.map(|attempt| attempt.at));
        let report = ending.result.as_ref().map(|(_, report)| report);
        let way = report.map_or("dropped", |report| report.stop_reason().as_str());
        *endings.entry(way).or_default() += 1;
    }

    for (host, arrivals) in arrivals.iter_mut().enumerate() {
        arrivals.sort();
        // A thread can be held up after it has paid, so in real time only the total is certain.
        let starts = match clock {
            Clock::Paused => &arrivals[..],
            Clock::Real => &[began],
        };
        let paced = settings
            .rate
            .is_none_or(|rate| within_rate(arrivals, starts, rate));
        check("the rate is never exceeded", paced);
        let peak = upstream.in_flight[host].peak();
        check(
            "the slots are never exceeded",
            peak <= settings.slots.unwrap_or(peak),
        );
        check(
            "the circuit recovers",
            recovers(&client, &circuits, host).await,
        );
        let slots = settings.slots.filter(|_| !settings.adaptive_slots);
        check(
            "no slot leaks",
            holds(&client, host, slots.unwrap_or(1)).await,
        );
    }
    endings
}

async fn soon(mut holds: impl AsyncFnMut() -> bool) -> bool {
    let limit = Instant::now() + secs(60);
    while Instant::now() < limit {
        if holds().await {
            return true;
        }
        sleep(ms(20)).await;
    }
    false
}

async fn health_check(client: Client, host: usize) -> Option<Response<Body>> {
    let request = Request::get(format!("http://{}/", HOSTS[host]))
        .header("authorization", "Bearer secret")
        .body(Body::empty());
    let response = client.oneshot(request.unwrap()).await.ok()?;
    (response.report().stop_reason() == StopReason::Succeeded).then_some(response)
}

/// Old failures can still open a closed circuit as its window fills, so a window's worth must pass.
async fn recovers(client: &Client, circuits: &CircuitBreakerHandle, host: usize) -> bool {
    let (client, circuit) = (client.clone(), circuits.dependency(HOSTS[host]));
    let mut successes = 0;
    soon(async move || {
        successes += u32::from(health_check(client.clone(), host).await.is_some());
        successes >= 8 && circuit.state() == CircuitState::Closed
    })
    .await
}

/// Whether `slots` unread responses can be open at once.
async fn holds(client: &Client, host: usize, slots: u32) -> bool {
    let (client, mut open) = (client.clone(), Vec::new());
    soon(async move || {
        open.extend(health_check(client.clone(), host).await);
        open.len() == slots as usize
    })
    .await
}
