use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::{check, clock};

/// How long to wait before each retry, when the server names no time.
#[derive(Clone)]
#[must_use]
pub struct Backoff {
    base: Duration,
    factor: f64,
    cap: Duration,
    jitter: Jitter,
    custom: Option<Arc<dyn Fn(u32) -> Option<Duration> + Send + Sync>>,
}

/// How a wait is randomised, so that callers who failed together do not return together.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Jitter {
    /// Anywhere from zero to the scheduled wait.
    Full,
    /// Within this fraction of the scheduled wait, either way.
    Proportional(f64),
    /// Anywhere from the first wait to three times the previous one, in place of the schedule.
    Decorrelated,
    /// Exactly the scheduled wait, and exactly the time that a server names.
    None,
}

impl Backoff {
    /// Starts at `base` and doubles up to 10 s (or `base`, if longer), with full jitter.
    pub fn exponential(base: Duration) -> Self {
        Self {
            base,
            factor: 2.0,
            cap: base.max(Duration::from_secs(10)),
            jitter: Jitter::Full,
            custom: None,
        }
    }

    /// Always waits `delay`, with no jitter.
    pub fn constant(delay: Duration) -> Self {
        Self {
            base: delay,
            factor: 1.0,
            cap: Duration::MAX,
            jitter: Jitter::None,
            custom: None,
        }
    }

    /// Asks `schedule` for the wait before retry 1, 2 and so on, with no jitter. `None` ends the
    /// retries, as does the layer's retry count.
    pub fn custom(schedule: impl Fn(u32) -> Option<Duration> + Send + Sync + 'static) -> Self {
        Self {
            custom: Some(Arc::new(schedule)),
            ..Self::constant(Duration::ZERO)
        }
    }

    /// Sets what each wait is multiplied by to get the next.
    ///
    /// # Panics
    ///
    /// If it is below 1 or not finite.
    #[track_caller]
    pub fn factor(mut self, factor: f64) -> Self {
        self.factor = check::setting("factor", check::growth(factor));
        self
    }

    /// Sets the longest wait, jitter included.
    pub fn cap(mut self, cap: Duration) -> Self {
        self.cap = cap;
        self
    }

    /// Sets the jitter.
    ///
    /// # Panics
    ///
    /// If a proportion is not above 0 and at most 1.
    #[track_caller]
    pub fn jitter(mut self, jitter: Jitter) -> Self {
        if let Jitter::Proportional(fraction) = jitter {
            check::setting("jitter", check::fraction(fraction));
        }
        self.jitter = jitter;
        self
    }

    pub(super) fn is_jittered(&self) -> bool {
        self.jitter != Jitter::None
    }

    /// The wait before retry number `retry`, given the wait before that and a draw from `0..1`.
    pub(super) fn delay(&self, retry: u32, previous: Duration, draw: f64) -> Option<Duration> {
        let scheduled = self.scheduled(retry)?;
        let delay = match self.jitter {
            Jitter::None => scheduled,
            Jitter::Full => clock::scale(scheduled, draw),
            Jitter::Proportional(fraction) => self.between(
                clock::scale(scheduled, 1.0 - fraction),
                clock::scale(scheduled, 1.0 + fraction),
                draw,
            ),
            Jitter::Decorrelated => {
                let first = self.scheduled(1)?;
                self.between(first, previous.max(first).saturating_mul(3), draw)
            }
        };
        Some(delay.min(self.cap))
    }

    fn scheduled(&self, retry: u32) -> Option<Duration> {
        let scheduled = match &self.custom {
            Some(schedule) => schedule(retry)?,
            None if retry <= 1 || self.factor == 1.0 => self.base,
            None => clock::scale(self.base, self.factor.powf(f64::from(retry - 1))),
        };
        Some(scheduled.min(self.cap))
    }

    /// Caps the range rather than the draw, or waits would pile up exactly on the cap.
    fn between(&self, low: Duration, high: Duration, draw: f64) -> Duration {
        low.saturating_add(clock::scale(high.min(self.cap).saturating_sub(low), draw))
    }
}

/// Exponential from 200 ms.
impl Default for Backoff {
    fn default() -> Self {
        Self::exponential(Duration::from_millis(200))
    }
}

impl fmt::Debug for Backoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backoff")
            .field("base", &self.base)
            .field("factor", &self.factor)
            .field("cap", &self.cap)
            .field("jitter", &self.jitter)
            .field("custom", &self.custom.is_some())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn any_duration() -> impl Strategy<Value = Duration> {
        prop_oneof![
            Just(Duration::ZERO),
            Just(Duration::MAX),
            (0..100_000u64).prop_map(Duration::from_millis)
        ]
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_wait_passes_the_cap(
            (base, cap, previous) in (any_duration(), any_duration(), any_duration()),
            factor in 1.0..1e6, retry in 1..u32::MAX, draw in 0.0..1.0,
        ) {
            for jitter in [Jitter::Full, Jitter::Proportional(1.0), Jitter::Decorrelated, Jitter::None] {
                let backoff = Backoff::exponential(base).factor(factor).cap(cap).jitter(jitter);
                prop_assert!(backoff.delay(retry, previous, draw).unwrap() <= cap);
            }
        }

        #[test]
        fn each_jitter_stays_in_its_range(base in 1..1000u64, retry in 1..8u32, previous in 0..5000u64, draw in 0.0..1.0) {
            let ms = Duration::from_millis;
            let delay = |jitter| Backoff::exponential(ms(base)).cap(Duration::MAX).jitter(jitter).delay(retry, ms(previous), draw).unwrap();
            let scheduled = ms(base << (retry - 1));
            prop_assert_eq!(delay(Jitter::None), scheduled);
            prop_assert!(delay(Jitter::Full).abs_diff(scheduled.mul_f64(draw)) < ms(1));
            prop_assert!(delay(Jitter::Proportional(0.25)).abs_diff(scheduled) <= scheduled / 4);
            prop_assert!((ms(base)..=ms(3 * base.max(previous))).contains(&delay(Jitter::Decorrelated)));
        }
    }
}
