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
    pub(super) window_chosen: bool,
    /// The first and the longest open period, if it grows; both the same otherwise.
    pub(super) open_period: (Duration, Duration),
    pub(super) period_chosen: bool,
    pub(super) jittered: bool,
    pub(super) probes: u32,
    pub(super) probe_timeout: Duration,
    pub(super) close_after: u32,
    pub(super) max_wait: Option<Duration>,
    /// The pattern of the route whose own circuit this is.
    pub(super) route: Option<std::sync::Arc<str>>,
}

impl Rules {
    /// For a window that the user set without a rate.
    const DEFAULT_FAILURE_RATE: f64 = 0.8;

    /// Whether the user named no rule for failures. A rule that they name is followed exactly.
    pub(super) fn is_automatic(&self) -> bool {
        self.consecutive_failures.is_none() && self.failure_rate.is_none() && !self.window_chosen
    }

    pub(super) fn needs_window(&self) -> bool {
        self.failure_rate().is_some() || self.slow_calls.is_some()
    }

    /// The rule that the window's `totals` break, if any.
    pub(super) fn reason_to_open(&self, totals: Totals) -> Option<&'static str> {
        let reaches = |count: u64, rate: f64| {
            totals.calls >= self.minimum_calls().into()
                && count as f64 / totals.calls as f64 >= rate
        };
        if (self.failure_rate()).is_some_and(|rate| reaches(totals.failed, rate)) {
            return Some("failure_rate");
        }
        let slow = (self.slow_calls).is_some_and(|(_, rate)| reaches(totals.slow, rate));
        slow.then_some("slow_calls")
    }

    fn failure_rate(&self) -> Option<f64> {
        let implied = self.window_chosen && self.consecutive_failures.is_none();
        (self.failure_rate).or(implied.then_some(Self::DEFAULT_FAILURE_RATE))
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
            window_chosen: false,
            open_period: (Duration::from_millis(500), Duration::from_millis(1250)),
            period_chosen: false,
            jittered: true,
            probes: 1,
            probe_timeout: Duration::from_secs(5),
            close_after: 1,
            max_wait: None,
            route: None,
        }
    }
}
