//! Against nginx's `limit_req`. How much of the limit is used depends on the machine, so the `live`
//! benchmark measures that.

use crate::limit_req::{NO_BURST, Scenario, WITH_BURST};
use crate::workload::BY_FEEDBACK;

async fn every_job_is_done_with_few_refusals(scenario: Scenario) {
    let outcome = scenario.run().await;
    assert!(outcome.refused > 0.0, "the limit is in force");
    assert_eq!(outcome.failed, 0, "{outcome:?}");
    assert!(outcome.refused <= BY_FEEDBACK.refused, "{outcome:?}");
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_limit_with_a_burst_is_found() {
    every_job_is_done_with_few_refusals(WITH_BURST).await;
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_limit_with_no_burst_is_found() {
    every_job_is_done_with_few_refusals(NO_BURST).await;
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn the_stock_503_is_treated_as_throttling() {
    every_job_is_done_with_few_refusals(Scenario {
        status: 503,
        workers: 50,
        jobs: 3000,
        ..WITH_BURST
    })
    .await;
}
