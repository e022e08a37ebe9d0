//! Four real processes stay under one limit. How near they come to it depends on the machine, so
//! the `live` benchmark measures that.

use crate::process;
use crate::redis_server::{Redis, start_cluster};
use crate::shared_limit::{LIMIT, watch, work};

#[tokio::test]
#[ignore = "needs redis-server"]
async fn hold_the_limit_with_one_redis() {
    match process::job() {
        Some(job) => work(job).await,
        None => check(&mut [Redis::start("").await]).await,
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn hold_the_limit_with_a_cluster() {
    match process::job() {
        Some(job) => work(job).await,
        None => check(&mut start_cluster("").await).await,
    }
}

async fn check(redis: &mut [Redis]) {
    for phase in watch(redis).await {
        let (name, rate, calls) = (phase.name, phase.per_second(), &phase.calls);
        assert!(rate <= LIMIT * 1.02, "{name}: {rate} a second");
        assert!(
            calls.iter().all(|&calls| calls > 100),
            "{name}: a process is starved: {calls:?}"
        );
    }
}
