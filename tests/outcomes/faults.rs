//! A flaky, a dead and a stalled upstream: as in the benchmark, and at other rates and lengths.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tower::Layer;

use crate::scenario::{Fault, Load, Run, Scenario, preset};
use crate::support::{ms, secs};

async fn play(scenario: &Scenario) -> Run {
    let layer = preset(scenario.seed);
    scenario
        .clone()
        .play(|upstream| layer.layer(upstream))
        .await
}

fn steady(fault: Fault, per_second: u32, seconds: u64, seed: u64) -> Scenario {
    Scenario {
        fault,
        load: Load::Steady {
            per_second,
            length: secs(seconds),
        },
        seed,
    }
}

/// Always 20,000 calls, since in fewer the targets are within the reach of chance.
async fn assert_hides(share: f64, target: f64) {
    let others = [(2, 2), (20, 3), (2000, 4)]
        .map(|(rate, seed)| steady(Fault::Flaky { share }, rate, 20_000 / u64::from(rate), seed));
    for scenario in [Scenario::flaky(share)].iter().chain(&others) {
        let success = play(scenario).await.success();
        assert!(
            success >= target,
            "{success} of calls succeeded in {scenario:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn retries_hide_an_upstream_that_fails_one_request_in_ten() {
    assert_hides(0.1, 0.9995).await;
}

#[tokio::test(start_paused = true)]
async fn retries_hide_an_upstream_that_fails_three_requests_in_ten() {
    assert_hides(0.3, 0.99).await;
}

fn outage(per_second: u32, seconds: u64, seed: u64) -> Scenario {
    steady(
        Fault::Outage {
            during: secs(3)..secs(3 + seconds),
        },
        per_second,
        seconds + 8,
        seed,
    )
}

#[tokio::test(start_paused = true)]
async fn a_dead_upstream_is_spared_and_its_recovery_is_noticed() {
    let others = [
        outage(200, 32, 2),
        outage(200, 120, 3),
        outage(500, 15, 4),
        outage(2000, 5, 5),
    ];
    for scenario in [Scenario::outage()].iter().chain(&others) {
        let run = play(scenario).await;
        let (load, recovery) = (run.load_while_down(), run.recovery());
        assert!(load <= 0.015, "a load of {load} in {scenario:?}");
        assert!(
            recovery <= ms(1500),
            "{recovery:?} to recover in {scenario:?}"
        );
    }
}

/// Noticing within 1.5 s takes a probe about every second, which is over 1.5% of a low rate. So
/// the bound here is the number of requests that 1.5% allows at 200 a second.
#[tokio::test(start_paused = true)]
async fn at_low_rates_a_dead_upstream_gets_no_more_requests_than_at_high_ones() {
    for scenario in [outage(5, 32, 6), outage(20, 32, 7), outage(50, 32, 8)] {
        let run = play(&scenario).await;
        let down = run.downtime();
        let requests = run
            .requests
            .iter()
            .filter(|request| down.contains(&request.at))
            .count();
        let recovery = run.recovery();
        assert!(requests <= 96, "{requests} requests in {scenario:?}");
        assert!(
            recovery <= ms(1500),
            "{recovery:?} to recover in {scenario:?}"
        );
    }
}

/// The upstream has a quarter more capacity than it needs, and stalls for a tenth of the run.
fn stall(per_second: u32, seconds: u64, seed: u64) -> Scenario {
    let fault = Fault::Stall {
        during: secs(10)..secs(10 + seconds),
        per_second: per_second * 5 / 4,
    };
    steady(fault, per_second, seconds * 10, seed)
}

#[tokio::test(start_paused = true)]
async fn a_stalled_upstream_is_not_buried_in_abandoned_work() {
    let others = [
        stall(200, 10, 2),
        stall(40, 10, 3),
        stall(100, 30, 4),
        stall(600, 10, 5),
    ];
    for scenario in [Scenario::stall()].iter().chain(&others) {
        let run = play(scenario).await;
        let (success, recovery) = (run.success(), run.recovery());
        assert!(
            success >= 0.87,
            "{success} of calls succeeded in {scenario:?}"
        );
        assert!(
            recovery <= secs(3),
            "{recovery:?} to recover in {scenario:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_same_seed_gives_the_same_run() {
    let arrivals = async |seed| -> Vec<_> {
        let run = play(&steady(Fault::Flaky { share: 0.3 }, 100, 5, seed)).await;
        run.requests.iter().map(|request| request.at).collect()
    };
    assert_eq!(arrivals(1).await, arrivals(1).await);
    assert_ne!(arrivals(1).await, arrivals(2).await);
}

#[tokio::test(start_paused = true)]
async fn calls_that_waited_through_a_short_stall_do_not_keep_it_going() {
    let mut rng = SmallRng::seed_from_u64(1);
    for seed in 0..24 {
        let rate = rng.random_range(15..300);
        let fault = Fault::Stall {
            during: secs(10)..secs(10) + ms(rng.random_range(1500..4500)),
            per_second: rate * rng.random_range(125..300) / 100,
        };
        let scenario = steady(fault, rate, 40, seed);
        let recovery = play(&scenario).await.recovery();
        assert!(
            recovery <= secs(10),
            "{recovery:?} to recover in {scenario:?}"
        );
    }
}
