//! Whether a call has another retry left, and when.

use std::time::Duration;

use super::backoff::Backoff;
use crate::classify::Backpressure;
use crate::clock;
use crate::report::StopReason;

/// A delay that the server names is stretched by up to this fraction.
const SPREAD: f64 = 0.2;

/// From its third refusal a throttled call waits at least 1 s, doubling up to this many, so that
/// ten retries outlast a one-minute window.
const LONGEST_THROTTLED_WAIT: u64 = 15;

/// The shortest wait of a call that has used its retries and is waiting out a restart.
pub(super) const RESTART_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(super) struct Rules {
    pub(super) max_retries: u32,
    /// The user set `max_retries`, so a batch's probes count towards it.
    pub(super) is_count_chosen: bool,
    pub(super) max_throttled_retries: u32,
    pub(super) backoff: Backoff,
    pub(super) max_server_delay: Duration,
}

/// A failure that is worth retrying and safe to.
pub(super) struct Failure {
    pub(super) server_delay: Option<Duration>,
    pub(super) grpc: bool,
    /// The connection turned it away unread, so a fresh connection will probably take it.
    pub(super) turned_away: bool,
    /// An earlier attempt with the same key is still running.
    pub(super) in_progress: bool,
    pub(super) backpressure: Option<Backpressure>,
    /// The call goes on past its last retry: it resumes a download that broke a moment ago, or its
    /// batch is waiting for an open circuit.
    pub(super) awaits_recovery: bool,
}

pub(super) struct Step {
    pub(super) wait: Duration,
    pub(super) costs_a_token: bool,
}

/// One call's progress through the rules.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) retries: u32,
    throttled_retries: u32,
    retried_at_once: bool,
    /// The time spent waiting for an earlier attempt to finish.
    waited_for_answer: Duration,
    backoff_step: u32,
    last_backoff: Duration,
}

impl Plan {
    pub(super) fn having_used(retries: u32) -> Self {
        Self {
            retries,
            backoff_step: retries,
            ..Self::default()
        }
    }

    /// `draw` is a random number in `0..1`.
    pub(super) fn next(
        &mut self,
        rules: &Rules,
        failure: &Failure,
        time_left: Duration,
        draw: f64,
    ) -> Result<Step, StopReason> {
        if rules.max_retries == 0 {
            return Err(StopReason::RetryDisabled);
        }
        if failure.turned_away && !std::mem::replace(&mut self.retried_at_once, true) {
            return Ok(Step {
                wait: Duration::ZERO,
                costs_a_token: false,
            });
        }
        if let Some(delay) = failure.server_delay.filter(|_| failure.in_progress) {
            return self.wait_for_answer(rules, delay, time_left);
        }
        // gRPC's pushback never adds attempts.
        let is_paced = !failure.grpc && failure.backpressure.is_some_and(|paced| paced.accepting);
        let is_free = is_paced && self.throttled_retries < rules.max_throttled_retries;
        let mut shortest_wait = Duration::ZERO;
        if is_free {
            self.throttled_retries += 1;
        } else if self.retries < rules.max_retries {
            self.retries += 1;
        } else if failure.awaits_recovery {
            // The backoff stops growing, so that the end of the restart is noticed soon.
            self.backoff_step = self.backoff_step.saturating_sub(1);
            shortest_wait = RESTART_PAUSE;
        } else {
            return Err(StopReason::RetriesExhausted);
        }
        let mut wait = (self.wait(rules, failure, time_left, draw)?).max(shortest_wait);
        if is_free && failure.server_delay.is_none() {
            let doublings = self.throttled_retries.saturating_sub(2).min(15);
            wait = wait.max(Duration::from_secs(
                (u64::pow(2, doublings) / 2).min(LONGEST_THROTTLED_WAIT),
            ));
        }
        if wait >= time_left {
            return Err(StopReason::Deadline);
        }
        Ok(Step {
            wait,
            costs_a_token: !failure.backpressure.is_some_and(|paced| paced.accepting),
        })
    }

    /// Asking whether an earlier attempt has finished repeats no work, so it is not counted.
    fn wait_for_answer(
        &mut self,
        rules: &Rules,
        delay: Duration,
        time_left: Duration,
    ) -> Result<Step, StopReason> {
        // Growing with the time so far keeps the requests few, however short the delay.
        let wait = (delay.max(self.waited_for_answer / 4)).max(Duration::from_millis(10));
        self.waited_for_answer = self.waited_for_answer.saturating_add(wait);
        if self.waited_for_answer > rules.max_server_delay {
            Err(StopReason::DelayTooLong)
        } else if wait >= time_left {
            Err(StopReason::Deadline)
        } else {
            Ok(Step {
                wait,
                costs_a_token: false,
            })
        }
    }

    fn wait(
        &mut self,
        rules: &Rules,
        failure: &Failure,
        time_left: Duration,
        draw: f64,
    ) -> Result<Duration, StopReason> {
        // A custom schedule can end the retries, so it is asked even when the server names a time.
        self.backoff_step = self.backoff_step.saturating_add(1);
        let backoff = rules
            .backoff
            .delay(self.backoff_step, self.last_backoff, draw)
            .ok_or(StopReason::RetriesExhausted)?;
        match failure.server_delay {
            Some(delay) if delay > rules.max_server_delay => Err(StopReason::DelayTooLong),
            // A pushback is exact, and starts the backoff afresh.
            Some(delay) if failure.grpc => {
                (self.backoff_step, self.last_backoff) = (0, Duration::ZERO);
                Ok(delay)
            }
            Some(delay) if !delay.is_zero() => {
                let spread = if rules.backoff.is_jittered() {
                    clock::scale(delay, SPREAD)
                } else {
                    Duration::ZERO
                };
                let room = time_left.saturating_sub(delay) / 2;
                Ok(delay.saturating_add(clock::scale(spread.min(room), draw)))
            }
            _ => {
                self.last_backoff = backoff;
                Ok(backoff)
            }
        }
    }
}
