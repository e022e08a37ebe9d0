//! The ways in which programs start their jobs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::{StreamExt, stream};
use tokio::task::JoinSet;
use tokio::time::sleep_until;

use super::clients::Caller;
use super::record::{Job, Loss};
use super::{World, duration};
use crate::scenario::{Call, Callers, Purpose};

/// Returns when every job has ended.
pub(super) async fn run(world: &Arc<World>, caller: &Caller) {
    let scenario = &world.scenario;
    let start = |job| one_call(world.clone(), caller.clone(), job);
    match scenario.callers {
        Callers::Arrivals(rate) => {
            let mut tasks = JoinSet::new();
            let mut at = 0.0;
            for job in 0..scenario.jobs {
                let chance = scenario.chance(Purpose::Arrival, Call::first(job), 0);
                at -= (1.0 - chance).ln() / rate;
                sleep_until(world.start + duration(at)).await;
                tasks.spawn(start(job));
            }
            tasks.join_all().await;
        }
        Callers::Workers(workers) => {
            let next = Arc::new(AtomicUsize::new(0));
            let workers = (0..workers).map(|_| work(world.clone(), caller.clone(), next.clone()));
            JoinSet::from_iter(workers).join_all().await;
        }
        Callers::AtOnce => {
            for jobs in [0..scenario.warm_jobs, scenario.warm_jobs..scenario.jobs] {
                JoinSet::from_iter(jobs.map(start)).join_all().await;
            }
        }
        Callers::Buffered(n) => {
            let first =
                |job| async move { (job, world.now(), caller.call(Call::first(job)).await) };
            let mut results = stream::iter(0..scenario.jobs).map(first).buffered(n);
            while let Some((job, started, mut result)) = results.next().await {
                // Nothing polls the buffered calls during this one.
                if result.is_ok() {
                    result = caller.call(Call::follow_up(job)).await;
                }
                record(world, job, started, result);
            }
        }
    }
}

async fn work(world: Arc<World>, caller: Caller, next: Arc<AtomicUsize>) {
    loop {
        let job = next.fetch_add(1, Ordering::Relaxed);
        if job >= world.scenario.jobs {
            return;
        }
        one_call(world.clone(), caller.clone(), job).await;
    }
}

async fn one_call(world: Arc<World>, caller: Caller, job: usize) {
    let started = world.now();
    let result = caller.call(Call::first(job)).await;
    record(&world, job, started, result);
}

fn record(world: &World, job: usize, started: f64, result: Result<(), Loss>) {
    world.run.lock().jobs[job] = Some(Job {
        started,
        ended: world.now(),
        result,
    });
}
