//! A user's layer that does nothing changes no outcome, wherever it is in the stack.

use tokio::time::Instant;
use tower::ServiceBuilder;
use tower::util::MapRequestLayer;
use tower_steady::testing::{Reply, Upstream, seed_jitter};
use tower_steady::{CircuitBreakerLayer, RetryLayer, TimeoutLayer};

use crate::support::{ms, secs};
use crate::workload::{Client, Request, item};

#[tokio::test(start_paused = true)]
async fn calls_end_the_same_way_in_an_outage_with_a_layer_in_between() {
    for deadline in [secs(5), secs(1000)] {
        let mut runs = Vec::new();
        for place in ["nowhere", "above retry", "below retry", "below the breaker"] {
            seed_jitter(1);
            let outage = Instant::now() + secs(1)..Instant::now() + secs(20);
            let upstream = Upstream::from_fn(move |request| match outage.contains(&request.at) {
                true => Reply::reset().delay(ms(50)),
                false => Reply::ok().delay(ms(200)),
            });
            let own = MapRequestLayer::new(|request: Request| request);
            let (retry, breaker) = (RetryLayer::new(), CircuitBreakerLayer::new());
            let top = ServiceBuilder::new().layer(TimeoutLayer::whole_call(deadline));
            let client = match place {
                "nowhere" => Client::new(top.layer(retry).layer(breaker).service(upstream)),
                "above retry" => {
                    Client::new(top.layer(own).layer(retry).layer(breaker).service(upstream))
                }
                "below retry" => {
                    Client::new(top.layer(retry).layer(own).layer(breaker).service(upstream))
                }
                _ => Client::new(top.layer(retry).layer(breaker).layer(own).service(upstream)),
            };
            let batch = client.batch(16, 400, item).await;
            runs.push(batch.calls);
            assert!(runs.last() == runs.first(), "{place}, {deadline:?}");
        }
    }
}
