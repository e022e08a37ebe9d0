//! A user's layer that does nothing changes no outcome, wherever it is in the stack.

use std::time::Duration;

use tokio::time::Instant;
use tower::ServiceBuilder;
use tower::util::MapRequestLayer;
use tower_steady::testing::{Reply, Upstream, seed_jitter};
use tower_steady::{CircuitBreakerLayer, RetryLayer, TimeoutLayer};

use crate::support::{ms, secs};
use crate::workload::{Client, Request, Run, item, item_number};

/// Compares how each call ends, and when.
async fn assert_same_everywhere(
    deadline: Duration,
    upstream: impl Fn() -> Upstream,
    workload: impl AsyncFn(Client) -> Run,
) {
    let mut expected = None;
    for place in ["nowhere", "above retry", "below retry", "below the breaker"] {
        seed_jitter(1);
        let (own, inner) = (MapRequestLayer::new(|request: Request| request), upstream());
        let (retry, breaker) = (RetryLayer::new(), CircuitBreakerLayer::new());
        let top = ServiceBuilder::new().layer(TimeoutLayer::whole_call(deadline));
        let client = match place {
            "nowhere" => Client::new(top.layer(retry).layer(breaker).service(inner)),
            "above retry" => Client::new(top.layer(own).layer(retry).layer(breaker).service(inner)),
            "below retry" => Client::new(top.layer(retry).layer(own).layer(breaker).service(inner)),
            _ => Client::new(top.layer(retry).layer(breaker).layer(own).service(inner)),
        };
        let calls = workload(client).await.calls;
        assert!(*expected.get_or_insert(calls.clone()) == calls, "{place}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_with_a_deadline_meets_an_outage() {
    let upstream = || {
        let outage = Instant::now() + secs(1)..Instant::now() + secs(20);
        Upstream::from_fn(move |request| match outage.contains(&request.at) {
            true => Reply::reset().delay(ms(50)),
            false => Reply::ok().delay(ms(200)),
        })
    };
    let batch = async |client: Client| client.batch(16, 400, item).await;
    assert_same_everywhere(secs(5), upstream, batch).await;
}

#[tokio::test(start_paused = true)]
async fn steady_arrivals_meet_a_run_of_bad_jobs() {
    let upstream = || {
        Upstream::from_fn(|request| match item_number(&request.uri) {
            100..300 => Reply::status(500).delay(ms(200)),
            _ => Reply::ok().delay(ms(200)),
        })
    };
    let arrivals = async |client: Client| client.arrivals(ms(50), 400, item).await;
    assert_same_everywhere(secs(1000), upstream, arrivals).await;
}
