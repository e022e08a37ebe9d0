//! Jobs that always fail open the circuit, and must cost the other jobs little.

use std::ops::Range;
use std::time::Duration;

use tower::Layer;
use tower_steady::ResilienceLayer;
use tower_steady::testing::{Reply, Upstream, seed_jitter};

use crate::outages::poisoned;
use crate::sample::is_no_worse_than_bare;
use crate::scenario::Kind;
use crate::simulation::Subject;
use crate::support::{ms, secs};
use crate::workload::{Client, STACKS, item, item_number};

fn failing(jobs: Range<usize>, failure: Duration, success: Duration) -> Upstream {
    Upstream::from_fn(
        move |request| match jobs.contains(&item_number(&request.uri)) {
            true => Reply::status(500).delay(failure),
            false => Reply::ok().delay(success),
        },
    )
}

#[tokio::test(start_paused = true)]
async fn a_server_loses_no_good_call_after_bad_ones_that_fail_slowly() {
    // The last fails more slowly than the 30 s that a call would otherwise wait.
    for (bad, latency) in [(70, ms(650)), (330, secs(3)), (600, secs(45))] {
        seed_jitter(1);
        let layer = ResilienceLayer::new().attempt_timeout(secs(600));
        let client = Client::new(layer.layer(failing(0..bad, latency, latency)));
        let run = client.arrivals(ms(160), bad + 400, item).await;
        assert_eq!(run.lost_among(|n| n >= bad), 0, "{latency:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_server_loses_no_good_call_after_seconds_of_bad_ones() {
    for stack in STACKS {
        let client = stack.over(&failing(0..800, ms(2), secs(2)));
        let run = client.arrivals(ms(6), 1500, item).await;
        assert_eq!(run.lost_among(|n| n >= 800), 0, "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_waits_for_the_circuit_only_once_for_runs_that_are_close_together() {
    for stack in STACKS {
        let client = stack.over(&Upstream::from_fn(|request| {
            match item_number(&request.uri) {
                0..60 | 70..130 => Reply::status(500).delay(ms(2)),
                _ => Reply::ok().delay(ms(20)),
            }
        }));
        let run = client.batch(8, 300, item).await;
        assert_eq!(run.lost(), 120, "{stack:?}");
        assert!(run.elapsed < secs(35), "{stack:?}: {:?}", run.elapsed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_caller_is_not_held_up_by_a_few_bad_jobs() {
    for stack in STACKS {
        let run = stack.over(&poisoned(10..16)).batch(1, 30, item).await;
        assert_eq!(run.lost(), 6, "{stack:?}");
        assert!(run.elapsed < secs(15), "{stack:?}: {:?}", run.elapsed);
    }
}

/// Both have bad jobs that get 503, so good calls wait for the pacer when the circuit opens.
#[test]
fn calls_that_wait_in_a_queue_below_are_not_refused_for_the_failures_of_others() {
    is_no_worse_than_bare(Subject::New, &Kind::MISLEADING, &[25180]);
    is_no_worse_than_bare(Subject::Llm, &Kind::MISLEADING, &[13178]);
}

#[test]
fn a_bad_job_left_waiting_from_the_last_outage_is_not_taken_for_the_newest_call() {
    is_no_worse_than_bare(Subject::New, &Kind::MISLEADING, &[8_000_125]);
}
