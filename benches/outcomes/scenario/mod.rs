//! Faulty upstreams, the callers that drive them, and what is measured.
//!
//! The `outcomes` benchmark and tests share this. It reads only Tokio's clock, so it runs the same
//! in paused time and in real time.

mod load;
mod run;
mod upstream;

pub use load::Load;
pub use run::Run;
pub use upstream::{Fault, Upstream};

use std::time::Duration;

use tower_steady::ResilienceLayer;

use crate::message::Client;

/// The one setting that every client is given.
pub const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(1);

/// The one configuration that has to meet every target. It also seeds this thread's jitter.
pub fn preset(seed: u64) -> ResilienceLayer {
    tower_steady::testing::seed_jitter(seed);
    ResilienceLayer::new().attempt_timeout(ATTEMPT_TIMEOUT)
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub fault: Fault,
    pub load: Load,
    /// Decides which answers a flaky upstream fails.
    pub seed: u64,
}

impl Scenario {
    /// 200 calls a second for 100 s.
    fn standard(fault: Fault) -> Self {
        let load = Load::Steady {
            per_second: 200,
            length: Duration::from_secs(100),
        };
        Self {
            fault,
            load,
            seed: 1,
        }
    }

    pub fn flaky(share: f64) -> Self {
        Self::standard(Fault::Flaky { share })
    }

    pub fn outage() -> Self {
        Self::standard(Fault::Outage {
            during: Duration::from_secs(10)..Duration::from_secs(42),
        })
    }

    pub fn stall() -> Self {
        Self::standard(Fault::Stall {
            during: Duration::from_secs(10)..Duration::from_secs(20),
            per_second: 250,
        })
    }

    /// Plays the scenario with the client that `protect` puts around the upstream.
    pub async fn play<C: Client>(self, protect: impl FnOnce(Upstream) -> C) -> Run {
        let upstream = Upstream::new(self.fault.clone(), self.seed);
        let calls = self
            .load
            .drive(protect(upstream.clone()), upstream.start())
            .await;
        Run {
            fault: self.fault,
            calls,
            requests: upstream.requests(),
        }
    }
}
