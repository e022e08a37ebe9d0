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
    HeavyThrottle,
    IdQuota,
    BusyIds,
    Unenforced,
    LongDelay,
    Limiter,
    LongPoison,
    DeadRoutes,
    BadUser,
    RapidFlapping,
    LimiterOutages,
}

impl Kind {
    /// The kinds that the target is stated for.
    pub const COMMON: [Self; 10] = [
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

    /// Kinds that look like a shared quota or an outage and are not, or the other way round.
    pub const MISLEADING: [Self; 9] = [
        Self::HeavyThrottle,
        Self::IdQuota,
        Self::BusyIds,
        Self::Unenforced,
        Self::LongDelay,
        Self::Limiter,
        Self::LongPoison,
        Self::DeadRoutes,
        Self::BadUser,
    ];

    /// An upstream that is down for 15 to 70% of every 0.2 to 4 s, about as long as an open period.
    pub const RAPID: [Self; 1] = [Self::RapidFlapping];

    /// A limiter that answers 503, as the upstream behind it does in its recurring outages.
    pub const MIXED: [Self; 1] = [Self::LimiterOutages];

    /// Each seed draws one kind of each set.
    pub const SETS: [&[Self]; 4] = [&Self::COMMON, &Self::MISLEADING, &Self::RAPID, &Self::MIXED];

    /// The kinds that a seed chooses among when it draws this one.
    pub fn set(self) -> &'static [Self] {
        let set = Self::SETS.into_iter().find(|set| set.contains(&self));
        set.expect("every kind is in a set")
    }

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
            Self::HeavyThrottle => "heavy-throttle",
            Self::IdQuota => "id-quota",
            Self::BusyIds => "busy-ids",
            Self::Unenforced => "unenforced",
            Self::LongDelay => "long-delay",
            Self::Limiter => "limiter-503",
            Self::LongPoison => "long-poison",
            Self::DeadRoutes => "dead-routes",
            Self::BadUser => "bad-user",
            Self::RapidFlapping => "rapid-flapping",
            Self::LimiterOutages => "limiter-outages",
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
    /// Those to this many routes, which have this share of the jobs.
    Routes { share: f64, routes: usize },
    /// Those of this share of the jobs, on the same routes as the rest.
    Ids { share: f64 },
    /// Those of one credential, which has this share of the jobs, and a tenth of the rest.
    User { share: f64 },
    /// Those beyond `limit` in a fixed window, for each of a few ids that have this share of the
    /// jobs. Other ids have quotas too, which they never reach.
    IdQuota {
        share: f64,
        ids: usize,
        limit: f64,
        window: f64,
        advertised: bool,
    },
    /// None, though the answers count down from `limit` in each window and then say that none is left.
    Unenforced { limit: f64, window: f64 },
    /// Those of this many adjacent jobs, on the same routes as the rest.
    Poison { jobs: usize },
    /// Those beyond `limit` in `window` seconds.
    Quota {
        limit: f64,
        window: f64,
        refill: Refill,
        outages: Option<Outages>,
    },
}

/// The upstream is down for the last `down` seconds of each period.
#[derive(Clone, Copy, Debug)]
pub struct Outages {
    pub down: f64,
    pub period: f64,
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
    /// A 503 with a `Retry-After` of this many seconds.
    Unavailable(u64),
}
