//! What a pool knows of one member's speed and health. Times are seconds since the pool was made.

/// The weight of a new result in the averages, as in TCP's estimate of the round trip.
const GAIN: f64 = 1.0 / 8.0;
/// A rejection such as a 404 weighs less, since it is usually the request's own fault.
const REJECTION_GAIN: f64 = GAIN / 4.0;
/// A member whose error rate exceeds another's by this much gets no credit for being faster. It
/// takes two failures close together.
const UNRELIABLE: f64 = 1.2 * GAIN;
/// Differences in latency under this are noise.
const RESOLUTION: f64 = 0.001;
/// A member that was passed over is probed after either of these times and numbers of picks. So
/// probes are at most 1% of a busy pool's calls, and 10% of a quiet one's.
const PROBE_AFTER: [(f64, u64); 2] = [(2.0, 100), (30.0, 10)];
/// A member must be unused for this much longer before a call that is not repeatable probes it, so
/// that repeatable calls take the risk first.
const UNREPEATABLE_PROBE_DELAY: f64 = 1.0;
/// A member that has recovered goes from a quarter of its share to all of it in this time.
const SLOW_START: f64 = 2.0;
/// A credential that has worked is set aside after this many refusals in a row, since one may be
/// about the request's route.
const REFUSALS: u8 = 3;
const SET_ASIDE_FOR: f64 = 30.0;

/// A point in the life of a pool.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moment {
    pub(super) time: f64,
    pub(super) picks: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ending {
    Answered,
    Rejected,
    Failed,
    CredentialRefused,
    /// It was throttled, or given up for a reason that is not the member's.
    Inconclusive,
}

/// An attempt in flight.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flight {
    pub(super) sent: f64,
    /// The member's latency then, or zero.
    pub(super) expected: f64,
    pub(super) is_probe: bool,
    epoch: u32,
}

/// Moving averages, of one member or of a whole pool.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Averages {
    /// The time to the head of a good response.
    pub(super) latency: Option<f64>,
    /// The share of calls that failed or were rejected.
    errors: f64,
}

impl Averages {
    /// `weight` scales the effect of one result on the share of errors.
    pub(super) fn record(&mut self, ending: Ending, took: f64, weight: f64) {
        let (error, gain) = match ending {
            Ending::Answered => (0.0, GAIN),
            Ending::Failed => (1.0, GAIN),
            Ending::Rejected => (1.0, REJECTION_GAIN),
            Ending::CredentialRefused | Ending::Inconclusive => (0.0, 0.0),
        };
        self.errors += weight * gain * (error - self.errors);
        self.latency = match self.latency {
            None => (ending == Ending::Answered).then_some(took),
            // The time of anything but a good answer can only make a member slower.
            Some(usual) if ending != Ending::Answered && took < usual => Some(usual),
            Some(usual) => Some(usual + GAIN * (took - usual)),
        };
    }

    /// One failure triples the cost. The cost has no upper bound, or a member that fails fast would
    /// look cheap for having few calls in flight.
    #[inline]
    fn cost(&self, latency: f64) -> f64 {
        (latency + RESOLUTION) / (1.0 - self.errors).powi(8)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Load {
    pub(super) averages: Averages,
    pub(super) in_flight: u32,
    /// Incremented when a successful probe resets the statistics. Results from an earlier epoch are
    /// ignored.
    epoch: u32,
    /// When it last answered, or was last idle.
    heard: f64,
    picked: Moment,
    recovered: Option<f64>,
    /// Refusals of its credential since it last answered.
    refusals: u8,
}

impl Load {
    #[inline]
    fn latency(&self, pool: &Averages) -> f64 {
        self.averages.latency.or(pool.latency).unwrap_or_default()
    }

    /// The cost of one call, for comparison with `rival`. The time since its last answer counts as
    /// latency, so a member that hangs is avoided long before any call times out.
    #[inline]
    pub(super) fn cost(&self, now: f64, pool: &Averages, rival: &Self) -> f64 {
        let mut latency = self.latency(pool);
        if self.in_flight > 0 {
            latency = latency.max(now - self.heard);
        }
        if self.averages.errors > rival.averages.errors + UNRELIABLE {
            latency = latency.max(rival.latency(pool));
        }
        self.averages.cost(latency)
    }

    /// Whether it costs over twice what the pool's calls typically do.
    #[inline]
    pub(super) fn is_suspect(&self, now: f64, pool: &Averages) -> bool {
        self.cost(now, pool, self) > 2.0 * pool.cost(pool.latency.unwrap_or_default())
    }

    #[inline]
    pub(super) fn is_set_aside(&self) -> bool {
        self.refusals >= REFUSALS
    }

    /// The fraction of its usual traffic that it may have during slow start.
    #[inline]
    pub(super) fn readiness(&self, now: f64) -> f64 {
        (self.recovered).map_or(1.0, |at| 0.25 + 0.75 * (now - at) / SLOW_START)
    }

    #[inline]
    pub(super) fn is_due_a_probe(&self, now: Moment, repeatable: bool) -> bool {
        let rest = now.time - self.picked.time;
        if self.is_set_aside() {
            // Any call may be this probe: if the credential is refused again, the call moves on.
            return rest >= SET_ASIDE_FOR;
        }
        let rest = rest
            - if repeatable {
                0.0
            } else {
                UNREPEATABLE_PROBE_DELAY
            };
        let passed_over = now.picks.wrapping_sub(self.picked.picks);
        (PROBE_AFTER.iter()).any(|&(time, picks)| rest >= time && passed_over >= picks)
    }

    pub(super) fn probe_soon(&mut self) {
        self.picked.time = f64::NEG_INFINITY;
        self.picked.picks = self.picked.picks.wrapping_sub(PROBE_AFTER[0].1);
    }

    #[inline]
    pub(super) fn start(&mut self, now: Moment, is_probe: bool) -> Flight {
        if self.in_flight == 0 {
            self.heard = now.time;
        }
        (self.in_flight, self.picked) = (self.in_flight + 1, now);
        Flight {
            sent: now.time,
            expected: self.averages.latency.unwrap_or_default(),
            is_probe,
            epoch: self.epoch,
        }
    }

    /// Records the result. Returns false if it is from an earlier epoch.
    pub(super) fn end(
        &mut self,
        flight: Flight,
        ending: Ending,
        now: f64,
        pool: &Averages,
    ) -> bool {
        if flight.epoch != self.epoch {
            return false;
        }
        self.in_flight -= 1;
        match ending {
            // What was known before a probe is out of date.
            Ending::Answered if flight.is_probe => {
                let was_bad = self.is_suspect(now, pool) || self.is_set_aside();
                *self = Self {
                    epoch: self.epoch.wrapping_add(1),
                    picked: self.picked,
                    recovered: was_bad.then_some(now),
                    ..Self::default()
                }
            }
            Ending::Answered | Ending::Rejected => (self.heard, self.refusals) = (now, 0),
            Ending::CredentialRefused if self.averages.latency.is_none() => {
                self.refusals = REFUSALS
            }
            Ending::CredentialRefused => self.refusals = self.refusals.saturating_add(1),
            Ending::Failed | Ending::Inconclusive => {}
        }
        let took = now - flight.sent;
        // A member that has never answered may still have been seen to be slow.
        if ending != Ending::Answered && pool.latency.is_some_and(|typical| took > typical) {
            self.averages.latency = self.averages.latency.or(pool.latency);
        }
        self.averages.record(ending, took, 1.0);
        true
    }
}
