//! A workload and the trouble that it meets, as plain data. Times are in seconds.

mod describe;
mod draw;
mod paths;
mod random;
mod trouble;

pub use paths::Paths;
pub use random::{Dice, Purpose};
pub use trouble::{Failure, Kind, Outages, Refill, Trouble};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Callers {
    /// Poisson arrivals, at this many a second.
    Arrivals(f64),
    /// Workers that each take the next job as soon as their last one ends.
    Workers(usize),
    /// Every job starts together, after those that warm the client have ended.
    AtOnce,
    /// `buffered(n)`, with a further call in the loop's body.
    Buffered(usize),
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub callers: Callers,
    pub jobs: usize,
    /// The trouble starts when the upstream first sees a later job than these.
    pub warm_jobs: usize,
    /// The mean time of a good answer.
    pub latency: f64,
    /// Each call's latency is off the mean by up to this share.
    pub jitter: f64,
    pub failure: Failure,
    /// The time of a failed answer, or `None` if it is as slow as a good one.
    pub fast_failure: Option<f64>,
    pub kind: Kind,
    pub trouble: Trouble,
    /// How long the trouble lasts. Infinite if it never ends.
    pub lasts: f64,
    pub paths: Paths,
}

/// A job's first call, or the one that a `buffered` loop makes with its result.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub job: usize,
    pub follow_up: bool,
}

impl Call {
    pub fn first(job: usize) -> Self {
        Self {
            job,
            follow_up: false,
        }
    }

    pub fn follow_up(job: usize) -> Self {
        Self {
            job,
            follow_up: true,
        }
    }

    pub fn index(self) -> usize {
        2 * self.job + usize::from(self.follow_up)
    }

    pub fn from_index(index: usize) -> Self {
        Self {
            job: index / 2,
            follow_up: index % 2 == 1,
        }
    }
}

impl Scenario {
    /// A number in `0.0..1.0` that is the same for every client, which cuts sampling noise.
    pub fn chance(&self, purpose: Purpose, call: Call, attempt: u32) -> f64 {
        random::unit(random::hash(self.seed, purpose, call.index(), attempt))
    }

    /// The size of a pool in front of the upstream, from 2 to 10.
    pub fn members(&self) -> usize {
        2 + (9.0 * self.chance(Purpose::Members, Call::first(0), 0)) as usize
    }

    /// A limit on each whole call: from 0.5 to 20 s more than the slowest good answer takes.
    pub fn deadline(&self) -> f64 {
        let spare = 0.5 * 40f64.powf(self.chance(Purpose::Deadline, Call::first(0), 0));
        self.latency * (1.0 + self.jitter) + spare
    }

    pub fn latency_of(&self, call: Call) -> f64 {
        let offset = 2.0 * self.chance(Purpose::Latency, call, 0) - 1.0;
        self.latency * (1.0 + self.jitter * offset)
    }

    /// Whether the call is one of those that the trouble singles out by route, id or credential.
    pub fn is_singled_out(&self, call: Call) -> bool {
        let (Trouble::Routes { share, .. }
        | Trouble::Ids { share }
        | Trouble::User { share }
        | Trouble::IdQuota { share, .. }) = self.trouble
        else {
            return false;
        };
        !call.follow_up && self.chance(Purpose::BadRoute, call, 0) < share
    }

    /// Which of the bad routes or busy ids the call is for, if it is singled out.
    pub fn target(&self, call: Call) -> Option<usize> {
        let count = match self.trouble {
            Trouble::Routes { routes, .. } => routes,
            Trouble::IdQuota { ids, .. } => ids,
            _ => 1,
        };
        let target = self.chance(Purpose::Route, call, 1) * count as f64;
        self.is_singled_out(call).then_some(target as usize)
    }

    pub fn credential(&self, call: Call) -> Option<&'static str> {
        let user = ["Bearer sound", "Bearer broken"][usize::from(self.is_singled_out(call))];
        matches!(self.trouble, Trouble::User { .. }).then_some(user)
    }

    pub fn is_poison(&self, call: Call) -> bool {
        let Trouble::Poison { jobs } = self.trouble else {
            return false;
        };
        !call.follow_up && (self.warm_jobs..self.warm_jobs + jobs).contains(&call.job)
    }

    /// The jobs that count: those that meet the trouble or follow it, and that a client could do.
    pub fn scored_jobs(&self) -> impl Iterator<Item = usize> {
        // A batch can wait for a busy id's quota. Steady arrivals above it cannot all be served.
        let can_wait = self.kind == Kind::IdQuota && !matches!(self.callers, Callers::Arrivals(_));
        (self.warm_jobs..self.jobs).filter(move |&job| {
            let call = Call::first(job);
            (can_wait || !self.is_singled_out(call)) && !self.is_poison(call)
        })
    }

    pub fn calls_per_job(&self) -> usize {
        match self.callers {
            Callers::Buffered(_) => 2,
            _ => 1,
        }
    }
}
