//! Computes when an attempt times out, from the time and the upload's progress.

use std::time::Duration;

use tokio::time::Instant;

use crate::body::Progress;
use crate::clock;
use crate::error::{Fault, Phase};

/// The slowest upload allowed for, in bytes a second. Default limits are extended by the time that
/// the client's unsent bytes take at this speed.
const SLOWEST_UPLOAD: u64 = 64 * 1024;
/// When a layer's deadline ends an attempt, that counts as an upstream failure if the attempt ran
/// for at least this long, or for half of the call's time.
const ENOUGH_TIME: Duration = Duration::from_secs(1);
/// An attempt that ran for less than this never counts.
const TOO_LITTLE_TIME: Duration = Duration::from_millis(10);
/// How long an attempt must have run to count as an upstream failure when the request's own
/// deadline ends it. One caller's short deadline must not open the circuit for everyone.
const ENOUGH_TIME_FROM_CALLER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Limit {
    Off,
    /// Not set by the user, so it is extended for a large upload and lifted for some requests.
    Default(Duration),
    /// Chosen by the user, and exact.
    Set(Duration),
}

impl Limit {
    #[inline]
    pub(crate) fn get(self) -> Option<Duration> {
        self.allowing_for(0)
    }

    #[inline]
    fn allowing_for(self, bytes: u64) -> Option<Duration> {
        match self {
            Self::Off => None,
            Self::Default(limit) => {
                Some(limit.saturating_add(Duration::from_secs(bytes / SLOWEST_UPLOAD)))
            }
            Self::Set(limit) => Some(limit),
        }
    }
}

/// The limits on each attempt of a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limits {
    pub(crate) attempt: Limit,
    pub(crate) upload_stall: Limit,
    pub(crate) idle: Limit,
}

impl Limits {
    pub(crate) const NONE: Self = Self {
        attempt: Limit::Off,
        upload_stall: Limit::Off,
        idle: Limit::Off,
    };

    /// These limits without those that the user did not choose.
    pub(crate) fn without_defaults(self) -> Self {
        let chosen = |limit| match limit {
            Limit::Default(_) => Limit::Off,
            limit => limit,
        };
        Self {
            attempt: chosen(self.attempt),
            upload_stall: chosen(self.upload_stall),
            idle: chosen(self.idle),
        }
    }
}

/// What is needed to time one attempt.
pub(crate) struct AttemptClock {
    pub(crate) limits: Limits,
    pub(crate) call_started: Instant,
    pub(crate) deadline: Option<Instant>,
    pub(crate) deadline_is_policy: bool,
    pub(crate) sent: Instant,
    pub(crate) bytes_in_memory: u64,
}

impl AttemptClock {
    /// When to check again, or the timeout that has passed. `upload` is `None` for a body in
    /// memory.
    #[inline]
    pub(crate) fn check(
        &self,
        now: Instant,
        upload: Option<Progress>,
    ) -> Result<Option<Instant>, Fault> {
        let Limits {
            attempt,
            upload_stall,
            ..
        } = self.limits;
        let (limit, since, bytes, phase) = match upload {
            None | Some(Progress::Unread | Progress::Failed) => {
                (attempt, self.sent, self.bytes_in_memory, Phase::Attempt)
            }
            Some(Progress::Sending { since, bytes }) => (upload_stall, since, bytes, Phase::Upload),
            Some(Progress::Starved { since }) => (upload_stall, since, 0, Phase::Upload),
            Some(Progress::Ended { at, bytes }) => (attempt, at, bytes, Phase::Attempt),
        };
        let starved = matches!(upload, Some(Progress::Starved { .. }));
        let expiry = limit
            .allowing_for(bytes)
            .map(|limit| clock::after(since.max(self.sent), limit));
        let next = clock::earliest(expiry, self.deadline);
        if next.is_some_and(|next| next <= now) {
            return Err(if next == self.deadline {
                self.past_deadline(now, starved)
            } else {
                Fault::TimedOut {
                    phase,
                    upstream_at_fault: !starved,
                }
            });
        }
        if matches!(upload, None | Some(Progress::Ended { .. })) {
            return Ok(next);
        }
        // The upload does not wake this task when it changes phase, so check again by the earliest
        // time at which the next phase's limit could pass.
        let shortest = [attempt, upload_stall]
            .into_iter()
            .filter_map(Limit::get)
            .min();
        let recheck = shortest.map(|limit| clock::after(now, limit.max(Duration::from_millis(1))));
        Ok(clock::earliest(next, recheck))
    }

    pub(crate) fn past_deadline(&self, now: Instant, starved: bool) -> Fault {
        let fair = match self.deadline_is_policy {
            true => ((now - self.call_started) / 2).clamp(TOO_LITTLE_TIME, ENOUGH_TIME),
            false => ENOUGH_TIME_FROM_CALLER,
        };
        Fault::TimedOut {
            phase: Phase::Deadline,
            upstream_at_fault: !starved && now - self.sent >= fair,
        }
    }
}
