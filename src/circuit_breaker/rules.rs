use std::time::Duration;

use super::window::{Span, Totals};

/// The settings of a circuit.
#[derive(Clone, Debug)]
pub(super) struct Rules {
    pub(super) consecutive_failures: Option<u32>,
    pub(super) failure_rate: Option<f64>,
    /// What counts as slow, and the share of slow calls that trips.
    pub(super) slow_calls: Option<(Duration, f64)>,
    pub(super) window: Span,
    pub(super) minimum_calls: u32,
    /// The first and the longest open period, if it grows; both the same otherwise.
    pub(super) open_period: (Duration, Duration),
    pub(super) jittered: bool,
    pub(super) probes: u32,
    pub(super) probe_timeout: Duration,
    pub(super) close_after: u32,
}

impl Rules {
    /// High enough that an upstream which fails a third of its calls, and which retries can still
    /// hide, is practically never cut off.
    const DEFAULT_FAILURE_RATE: f64 = 0.8;

    /// The rule that `streak` failures in a row or the window's `totals` break, if any.
    pub(super) fn reason_to_open(&self, streak: u32, totals: Totals) -> Option<&'static str> {
        let reaches = |count: u64, rate: f64| {
            totals.calls >= self.minimum_calls().into()
                && count as f64 / totals.calls as f64 >= rate
        };
        if self
            .consecutive_failures
            .is_some_and(|limit| streak >= limit)
        {
            Some("consecutive_failures")
        } else if self
            .failure_rate()
            .is_some_and(|rate| reaches(totals.failed, rate))
        {
            Some("failure_rate")
        } else if self
            .slow_calls
            .is_some_and(|(_, rate)| reaches(totals.slow, rate))
        {
            Some("slow_calls")
        } else {
            None
        }
    }

    /// The default applies only until the user names a rule for failures.
    fn failure_rate(&self) -> Option<f64> {
        self.failure_rate.or(self
            .consecutive_failures
            .is_none()
            .then_some(Self::DEFAULT_FAILURE_RATE))
    }

    fn minimum_calls(&self) -> u32 {
        match self.window {
            Span::Calls(size) => self.minimum_calls.min(size),
            Span::Time(_) => self.minimum_calls,
        }
    }
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            consecutive_failures: None,
            failure_rate: None,
            slow_calls: None,
            window: Span::Calls(30),
            minimum_calls: 20,
            open_period: (Duration::from_millis(500), Duration::from_millis(1250)),
            jittered: true,
            probes: 1,
            probe_timeout: Duration::from_secs(5),
            close_after: 1,
        }
    }
}
