//! A scenario in one line.

use std::fmt::{self, Display, Formatter};

use super::{Callers, Failure, Outages, Scenario, Trouble};

impl Display for Scenario {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.seed, self.kind.name())?;
        match self.trouble {
            Trouble::Random { share } | Trouble::Ids { share } | Trouble::User { share } => {
                write!(f, " {:.0}%", 100.0 * share)?;
            }
            Trouble::Routes { share, routes } => write!(f, " {:.0}% on {routes}", 100.0 * share)?,
            Trouble::IdQuota {
                share,
                ids,
                limit,
                window,
                advertised,
            } => {
                write!(f, " {:.0}% on {ids}, {limit} in {window}s", 100.0 * share)?;
                f.write_str(if advertised { " advertised" } else { "" })?;
            }
            Trouble::Unenforced { limit, window } => write!(f, " {limit} in {window}s")?,
            Trouble::Down => {}
            Trouble::Flapping { down, period } => write!(f, " {down:.2}s in {period:.1}s")?,
            Trouble::Poison { jobs } => write!(f, " {jobs} jobs")?,
            Trouble::Quota {
                limit,
                window,
                refill,
                outages,
            } => {
                write!(f, " {limit} in {window}s {refill:?}")?;
                if let Some(Outages { down, period }) = outages {
                    write!(f, ", down {down:.2}s in {period:.1}s")?;
                }
            }
        }
        if self.lasts.is_finite() {
            write!(f, " for {:.2}s", self.lasts)?;
        }
        let speed = self.fast_failure.map_or("slow", |_| "fast");
        match (self.failure, self.trouble) {
            (Failure::Status(status), _) => write!(f, ", {speed} {status}"),
            (Failure::Reset, _) => write!(f, ", {speed} reset"),
            (Failure::RetryAfter(_), Trouble::Quota { .. } | Trouble::IdQuota { .. }) => {
                write!(f, ", {speed} 429 Retry-After")
            }
            (Failure::RetryAfter(wait), _) => write!(f, ", {speed} 429 Retry-After {wait}"),
            (Failure::Unavailable(wait), _) => write!(f, ", {speed} 503 Retry-After {wait}"),
        }?;
        match self.callers {
            Callers::Arrivals(rate) => write!(f, "; arrivals {rate:.1}/s"),
            Callers::Workers(workers) => write!(f, "; {workers} workers"),
            Callers::AtOnce => write!(f, "; at once"),
            Callers::Buffered(n) => write!(f, "; buffered({n})"),
        }?;
        write!(
            f,
            ", {} jobs, {}, {:.3}s ±{:.0}%, routes {} {:?}",
            self.jobs - self.warm_jobs,
            if self.warm_jobs > 0 { "warm" } else { "fresh" },
            self.latency,
            100.0 * self.jitter,
            self.paths.healthy_routes,
            self.paths.ids,
        )
    }
}
