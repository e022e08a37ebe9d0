//! The upstream and its bad day.

use std::time::Duration;

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tokio::time::{Instant, sleep_until};
use tower_steady::{
    BoxError,
    testing::{Reply, Server, Upstream},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    Healthy,
    Flaky,
    Throttling,
    Dead,
    Recovered,
}

use Condition::*;

/// Each condition and the second at which it ends.
const DAY: [(Condition, u32); 6] = [
    (Healthy, 1),
    (Flaky, 4),
    (Throttling, 5),
    (Healthy, 9),
    (Dead, 13),
    (Recovered, SECONDS),
];
pub const SECONDS: u32 = 16;

impl Condition {
    pub const ALL: [Self; 5] = [Healthy, Flaky, Throttling, Dead, Recovered];

    pub fn during(second: u32) -> Self {
        DAY.iter()
            .find(|(_, end)| second < *end)
            .map_or(Recovered, |(condition, _)| *condition)
    }

    pub fn describe(self) -> &'static str {
        match self {
            Healthy => "healthy",
            Flaky => "flaky: 30% fail",
            Throttling => "throttling: 429",
            Dead => "dead: port closed",
            Recovered => "recovered",
        }
    }
}

/// Counts the seconds of the run.
#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn second(self, second: u32) -> Instant {
        self.0 + Duration::from_secs(second.into())
    }

    pub fn second_of(self, instant: Instant) -> u32 {
        (instant - self.0).as_secs() as u32
    }
}

/// A loopback server that follows the day.
pub struct Host {
    server: Server,
    clock: Clock,
}

impl Host {
    pub async fn start(clock: Clock) -> Result<Self, BoxError> {
        let mut random = SmallRng::seed_from_u64(1);
        let upstream = Upstream::from_fn(move |request| {
            let reply = match Condition::during(clock.second_of(request.at)) {
                Flaky => match random.random_range(0..100) {
                    0..20 => Reply::status(503),
                    20..30 => Reply::reset(),
                    _ => Reply::ok(),
                },
                Throttling => Reply::status(429).header("retry-after", "1"),
                _ => Reply::ok(),
            };
            reply.delay(Duration::from_millis(5))
        });
        Ok(Self {
            server: upstream.serve().await?,
            clock,
        })
    }

    pub fn url(&self) -> String {
        self.server.url("/stock")
    }

    /// Stops and restarts the server on time. The day's last calls need the server that it returns.
    pub async fn run(self) -> Result<Server, BoxError> {
        let start_of = |condition| {
            let second = (0..SECONDS).find(|second| Condition::during(*second) == condition);
            self.clock.second(second.unwrap_or(SECONDS))
        };
        let (upstream, port) = (Upstream::clone(&self.server), self.server.address().port());

        sleep_until(start_of(Dead)).await;
        self.server.stop().await;
        sleep_until(start_of(Recovered)).await;
        Ok(upstream.serve_on_port(port).await?)
    }
}
