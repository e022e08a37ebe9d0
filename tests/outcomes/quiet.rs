//! A client that calls seldom.

use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tower_steady::testing::Upstream;

use crate::scenario::preset;
use crate::support::{get, secs};

#[tokio::test(start_paused = true)]
async fn a_quiet_client_opens_its_circuit_within_thirty_requests() {
    for (seed, gap, healthy_calls) in [(1, 1, 0), (2, 1, 100), (3, 10, 100), (4, 60, 10)] {
        let layer = preset(seed);
        let upstream = Upstream::new([200].repeat(healthy_calls).into_iter().chain([503]));
        let client = layer.layer(upstream.clone());
        let mut changes = layer.circuits().watch();
        let calling = async {
            for _ in 0..healthy_calls + 60 {
                tokio::spawn(client.clone().oneshot(get("http://api.test/")));
                sleep(secs(gap)).await;
            }
        };

        tokio::select! {
            change = changes.next() => assert_eq!(change.unwrap().to, tower_steady::CircuitState::Open),
            () = calling => panic!("the circuit never opened, with a call every {gap} s"),
        }
        let failed = upstream.requests().len() - healthy_calls;
        assert!(failed <= 30, "{failed} requests, with a call every {gap} s");
    }
}
