//! Turns a seed into a scenario.

use std::ops::RangeInclusive;

use super::{Callers, Dice, Failure, Kind, Outages, Paths, Refill, Scenario, Trouble};

/// Caps that keep a scenario cheap. Arrivals need more, since their number sets how long it runs.
const MAX_BATCH: f64 = 5_000.0;
const MAX_ARRIVALS: f64 = 12_000.0;

/// With fewer, sampling noise would hide a loss of several points.
const MIN_JOBS: f64 = 200.0;

/// A warm client has had at least this many good answers.
const WARM_ANSWERS: f64 = 60.0;

impl Scenario {
    pub fn draw(seed: u64, kinds: &[Kind], latencies: RangeInclusive<f64>) -> Self {
        let mut dice = Dice::new(seed);
        let kind = dice.pick(kinds);
        let choices = [
            Callers::Arrivals(dice.log_uniform(1.0..=200.0)),
            Callers::Workers(dice.count(2..=300)),
            Callers::AtOnce,
            Callers::Buffered(dice.count(2..=64)),
        ];
        let callers = dice.pick(&choices);
        let latency = dice.log_uniform(latencies);
        Self::draw_rest(seed, &mut dice, kind, callers, latency)
    }

    /// Draws all that the arguments leave open.
    pub fn draw_rest(
        seed: u64,
        dice: &mut Dice,
        kind: Kind,
        mut callers: Callers,
        latency: f64,
    ) -> Self {
        let lasts = match kind {
            Kind::Blip | Kind::LongDelay => dice.log_uniform(0.05..=2.5),
            Kind::Outage => dice.log_uniform(6.0..=25.0),
            _ => f64::INFINITY,
        };
        // The jobs go on past the end of a trouble, so that a slow recovery shows.
        let span = if lasts.is_finite() {
            lasts + 10.0
        } else if !Kind::COMMON.contains(&kind) {
            // Long enough for calls that are held back in error to run out of time.
            dice.log_uniform(20.0..=600.0)
        } else {
            dice.log_uniform(20.0..=60.0)
        } + 2.0 * latency;
        let warm_up = 2.0 + 2.0 * latency;
        if let Callers::Arrivals(rate) = &mut callers {
            *rate = rate.min(MAX_ARRIVALS / (warm_up + span));
        }

        let throughput = callers.throughput(latency);
        let (warm_jobs, jobs) = match callers {
            Callers::Arrivals(rate) => (rate * warm_up, rate * span),
            Callers::Workers(workers) => {
                let workers = workers as f64;
                let jobs = (throughput * span).max(6.0 * workers);
                (2.0 * workers, jobs.min(MAX_BATCH))
            }
            Callers::AtOnce => (WARM_ANSWERS, dice.log_uniform(1_000.0..=MAX_BATCH)),
            Callers::Buffered(n) => (2.0 * n as f64, (throughput * span).min(MAX_BATCH / 2.0)),
        };
        let jobs = jobs.max(MIN_JOBS);
        let warm_jobs = if dice.chance(0.5) {
            warm_jobs.max(WARM_ANSWERS) as usize
        } else {
            0
        };

        let trouble = match kind {
            Kind::Flaky | Kind::RandomThrottle => Trouble::Random {
                share: dice.log_uniform(0.03..=0.3),
            },
            Kind::VeryFlaky => Trouble::Random {
                share: dice.log_uniform(0.35..=0.65),
            },
            Kind::Blip | Kind::Outage | Kind::LongDelay => Trouble::Down,
            Kind::Flapping => Trouble::Flapping {
                down: dice.log_uniform(0.05..=1.0),
                period: dice.log_uniform(2.0..=8.0),
            },
            Kind::RapidFlapping => {
                let period = dice.log_uniform(0.2..=4.0);
                let down = period * dice.log_uniform(0.15..=0.7);
                Trouble::Flapping { down, period }
            }
            Kind::DeadRoute => Trouble::Routes {
                share: dice.log_uniform(0.05..=0.6),
                routes: 1,
            },
            Kind::ThrottledRoute => Trouble::Routes {
                share: dice.log_uniform(0.01..=0.1),
                routes: 1,
            },
            Kind::Poison => Trouble::Poison {
                jobs: dice.count(20..=100),
            },
            Kind::Quota | Kind::Limiter => quota(dice, callers, throughput, jobs, None),
            Kind::LimiterOutages => {
                let period = dice.log_uniform(2.0..=30.0);
                let down = period * dice.log_uniform(0.03..=0.3);
                quota(
                    dice,
                    callers,
                    throughput,
                    jobs,
                    Some(Outages { down, period }),
                )
            }
            Kind::HeavyThrottle => Trouble::Random {
                share: 1.0 - dice.log_uniform(0.1..=0.6),
            },
            Kind::IdQuota => id_quota(dice, throughput.min(jobs / 10.0)),
            Kind::BusyIds => Trouble::Ids {
                share: 1.0 - dice.log_uniform(0.1..=0.5),
            },
            Kind::Unenforced => Trouble::Unenforced {
                limit: (jobs * dice.log_uniform(0.001..=0.1)).ceil(),
                window: dice.pick(&[1.0, 10.0, 60.0, 3600.0]),
            },
            Kind::LongPoison => Trouble::Poison {
                jobs: dice.count(100..=1000),
            },
            Kind::DeadRoutes => Trouble::Routes {
                share: 1.0 - dice.log_uniform(0.03..=0.4),
                routes: dice.count(4..=20),
            },
            Kind::BadUser => Trouble::User {
                share: dice.log_uniform(0.2..=0.9),
            },
        };
        let jobs = match trouble {
            Trouble::Poison { jobs: bad } if kind == Kind::LongPoison => jobs + bad as f64,
            _ => jobs,
        };
        Self {
            seed,
            callers,
            jobs: warm_jobs + jobs as usize,
            warm_jobs,
            latency,
            jitter: dice.pick(&[0.0, 0.2, 0.8]),
            failure: failure(dice, kind),
            fast_failure: dice.chance(0.75).then(|| dice.log_uniform(0.002..=0.008)),
            kind,
            trouble,
            lasts,
            paths: Paths::draw(dice),
        }
    }
}

impl Callers {
    /// Jobs a second, with a healthy upstream.
    pub fn throughput(self, latency: f64) -> f64 {
        match self {
            Self::Arrivals(rate) => rate,
            Self::Workers(workers) => workers as f64 / latency,
            Self::AtOnce => f64::INFINITY,
            // The loop's body runs one call at a time.
            Self::Buffered(_) => 1.0 / latency,
        }
    }
}

fn failure(dice: &mut Dice, kind: Kind) -> Failure {
    let longest_wait = match kind {
        Kind::ThrottledRoute => 60,
        Kind::RandomThrottle | Kind::Quota | Kind::HeavyThrottle | Kind::IdQuota => 10,
        Kind::BusyIds if dice.chance(0.5) => return Failure::Unavailable(dice.count(1..=60) as u64),
        Kind::LongDelay => return Failure::Unavailable(dice.count(150..=3600) as u64),
        Kind::BusyIds => 60,
        Kind::Limiter | Kind::LimiterOutages => return Failure::Status(503),
        _ => {
            let [a, b, c] = [500, 502, 503].map(Failure::Status);
            return dice.pick(&[a, b, c, Failure::Reset]);
        }
    };
    let wait = dice.count(1..=longest_wait) as u64;
    dice.pick(&[Failure::Status(429), Failure::RetryAfter(wait)])
}

/// A quota that the callers come up against.
fn quota(
    dice: &mut Dice,
    callers: Callers,
    throughput: f64,
    jobs: f64,
    outages: Option<Outages>,
) -> Trouble {
    let rate = match callers {
        // Above the mean rate, only bursts of arrivals are refused.
        Callers::Arrivals(rate) => rate * dice.log_uniform(0.5..=1.5),
        _ => (throughput * dice.log_uniform(0.2..=0.9)).min(jobs / dice.log_uniform(5.0..=120.0)),
    };
    // A window admits at least one request, and not most of the jobs.
    let longest = (jobs / 3.0 / rate).clamp(1.0, 60.0);
    let window = dice.pick(&[1.0, 10.0, 60.0_f64]);
    let window = window.max(1.0 / rate).min(longest).ceil();
    Trouble::Quota {
        limit: (rate * window).round().max(1.0),
        window,
        refill: dice.pick(&[Refill::TokenBucket, Refill::FixedWindow]),
        outages,
    }
}

/// Quotas that a few busy ids come up against, with `rate` jobs a second in all.
fn id_quota(dice: &mut Dice, rate: f64) -> Trouble {
    let (share, ids) = (dice.log_uniform(0.1..=0.9), dice.count(1..=5));
    let rate = rate * share / ids as f64 * dice.log_uniform(0.2..=0.9);
    let window = dice.pick(&[1.0, 10.0, 60.0_f64]).max(2.0 / rate).ceil();
    Trouble::IdQuota {
        share,
        ids,
        limit: (rate * window).round(),
        window,
        advertised: dice.chance(0.5),
    }
}
