//! Plays a scenario with one client, on paused time, and records what happens.

mod callers;
mod clients;
mod quota;
mod record;
mod upstream;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Builder;
use tokio::time::{Instant, sleep};

pub use clients::{Contender, Subject};
pub use record::Run;

use crate::scenario::Scenario;
use clients::Caller;
use upstream::Upstream;

/// A run in which no job ends for this long is taken never to end.
const STALL: Duration = Duration::from_secs(2 * 60 * 60);

/// What the callers and the upstream of one run share.
struct World {
    scenario: Scenario,
    start: Instant,
    run: Mutex<Run>,
}

impl World {
    fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    async fn stalled(&self) {
        let ended = || self.run.lock().jobs.iter().flatten().count();
        loop {
            let before = ended();
            sleep(STALL).await;
            if ended() == before {
                return;
            }
        }
    }
}

/// Rounds to Tokio's resolution, since its timers would otherwise always round up.
fn duration(seconds: f64) -> Duration {
    Duration::from_millis((seconds * 1000.0).round() as u64)
}

/// Every contender sends the requests that `subject` is meant for.
pub fn play(scenario: &Scenario, subject: Subject, contender: Contender) -> Run {
    tower_steady::testing::seed_jitter(scenario.seed);
    let mut runtime = Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = Arc::new(World {
            scenario: scenario.clone(),
            start: Instant::now(),
            run: Mutex::new(Run::new(scenario.jobs)),
        });
        let caller = Caller::new(&world, subject, contender, Upstream::new(&world));
        tokio::select! {
            biased;
            () = callers::run(&world, &caller) => {}
            () = world.stalled() => {}
        }
        std::mem::take(&mut *world.run.lock())
    })
}
