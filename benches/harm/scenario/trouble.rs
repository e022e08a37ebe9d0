//! What can go wrong at the upstream.

/// The kinds that results are counted by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Flaky,
    VeryFlaky,
    Blip,
    Outage,
    Flapping,
    DeadRoute,
    Poison,
    ThrottledRoute,
    RandomThrottle,
    Quota,
}

impl Kind {
    pub const ALL: [Self; 10] = [
        Self::Flaky,
        Self::VeryFlaky,
        Self::Blip,
        Self::Outage,
        Self::Flapping,
        Self::DeadRoute,
        Self::Poison,
        Self::ThrottledRoute,
        Self::RandomThrottle,
        Self::Quota,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Flaky => "flaky",
            Self::VeryFlaky => "very-flaky",
            Self::Blip => "blip",
            Self::Outage => "outage",
            Self::Flapping => "flapping",
            Self::DeadRoute => "dead-route",
            Self::Poison => "poison",
            Self::ThrottledRoute => "throttled-route",
            Self::RandomThrottle => "random-throttle",
            Self::Quota => "quota",
        }
    }
}

/// Which requests fail while the trouble lasts.
#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    /// This share of them, whatever their rate.
    Random { share: f64 },
    /// All of them.
    Down,
    /// All of them, for the first `down` seconds of each period.
    Flapping { down: f64, period: f64 },
    /// Those to one route, which has this share of the jobs.
    Route { share: f64 },
    /// Those of this many adjacent jobs, on the same routes as the rest.
    Poison { jobs: usize },
    /// Those beyond `limit` in `window` seconds.
    Quota {
        limit: f64,
        window: f64,
        refill: Refill,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Refill {
    TokenBucket,
    FixedWindow,
}

/// How a request fails.
#[derive(Clone, Copy, Debug)]
pub enum Failure {
    Status(u16),
    Reset,
    /// A 429 with a `Retry-After` of this many seconds. A quota names its true wait instead.
    RetryAfter(u64),
}
