//! What happened in one scenario, and the measures of it.

use std::ops::Range;
use std::time::Duration;

use http::StatusCode;

use super::Fault;
use super::load::Call;
use super::upstream::Received;

pub struct Run {
    pub(super) fault: Fault,
    pub calls: Vec<Call>,
    pub requests: Vec<Received>,
}

impl Run {
    /// The share of calls that succeeded.
    pub fn success(&self) -> f64 {
        count(&self.calls, |call| call.succeeded) / self.calls.len() as f64
    }

    /// When the upstream was dead or stalled.
    pub fn downtime(&self) -> Range<Duration> {
        match &self.fault {
            Fault::Outage { during } | Fault::Stall { during, .. } => during.clone(),
            fault => panic!("{fault:?} has no downtime"),
        }
    }

    /// Requests that reached the upstream while it was down, for each call made in that time.
    pub fn load_while_down(&self) -> f64 {
        let down = self.downtime();
        count(&self.requests, |request| down.contains(&request.at))
            / count(&self.calls, |call| down.contains(&call.began))
    }

    /// From the end of the downtime to the end of the last call that failed.
    pub fn recovery(&self) -> Duration {
        let failures = self.calls.iter().filter(|call| !call.succeeded);
        let last = failures.map(|call| call.ended).max().unwrap_or_default();
        last.saturating_sub(self.downtime().end)
    }

    /// The share of requests that were answered 429.
    pub fn throttled(&self) -> f64 {
        count(&self.requests, |request| {
            request.status == StatusCode::TOO_MANY_REQUESTS
        }) / self.requests.len() as f64
    }

    /// The share of the quota, its first burst included, that was used by the end of the last call.
    pub fn quota_used(&self) -> f64 {
        let Fault::Quota { per_second } = self.fault else {
            panic!("{:?} has no quota", self.fault)
        };
        let length = self
            .calls
            .iter()
            .map(|call| call.ended)
            .max()
            .unwrap_or_default();
        count(&self.calls, |call| call.succeeded)
            / (f64::from(per_second) * (length.as_secs_f64() + 1.0))
    }
}

fn count<T>(items: &[T], test: impl Fn(&T) -> bool) -> f64 {
    items.iter().filter(|item| test(item)).count() as f64
}
