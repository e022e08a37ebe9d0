//! Obeys what the server says about its quota.

use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::request::Parts;
use tokio::time::Instant;

use super::ceiling::refuse;
use crate::classify::Health;
use crate::clock;
use crate::dependency::fingerprint;
use crate::error::{Error, Fault};
use crate::pipeline::{Call, Next, Outbound, Outcome, Paced, Stage};
use crate::state::{Evictable, Keyed, Line, Meter, Patience};
use crate::telemetry::EventKind;

const LONGEST_PAUSE: Duration = Duration::from_secs(120);
const HELD_BACK: Fault = Fault::RateLimited("the server paused this quota");

#[derive(Debug)]
struct Pause(Instant);

impl Meter for Pause {
    type Cost = ();

    fn take(&mut self, now: Instant, _: &()) -> Result<(), Duration> {
        if now >= self.0 {
            Ok(())
        } else {
            Err(self.0 - now)
        }
    }

    fn forecast(&self, now: Instant, _: &(), _: usize) -> Duration {
        self.0 - now
    }
}

impl Evictable for Line<Pause> {
    fn is_at_rest(&self, now: Instant) -> bool {
        self.read(|pause| pause.0 <= now)
    }
}

/// Goes before any other queue, so that one credential's wait holds up nobody else.
#[derive(Clone, Debug)]
pub(crate) struct Pacing {
    pub(super) enabled: bool,
    pub(super) patience: Patience,
    pub(crate) last_check: LastCheck,
}

/// Goes after every queue, and sends back a call whose quota was paused while it waited there.
#[derive(Clone, Debug, Default)]
pub(crate) struct LastCheck {
    quotas: Arc<Keyed<Line<Pause>>>,
}

fn quota_key(call: &Call<'_>, head: &Parts) -> u64 {
    fingerprint((
        call.dependency.id(),
        head.headers
            .get(AUTHORIZATION)
            .map(|value| value.as_bytes()),
    ))
}

impl Pacing {
    pub(super) fn new(patience: Patience) -> Self {
        Self {
            enabled: true,
            patience,
            last_check: LastCheck::default(),
        }
    }
}

impl Stage for Pacing {
    #[inline]
    async fn run<B: Send + 'static, N: Next<B>>(
        &self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
        next: &mut N,
    ) -> Outcome<N::Body> {
        let key = quota_key(call, request.head());
        let quotas = &self.last_check.quotas;
        let mut outcome = loop {
            if let Some(line) = quotas.get(key)
                && let Err(refusal) = call.queue(&line, &(), &self.patience).await
            {
                return refuse(call, refusal);
            }
            let outcome = next.send(call, request).await;
            if !(request.is_unsent()
                && outcome
                    .result
                    .as_ref()
                    .is_err_and(|error| error.fault() == HELD_BACK))
            {
                break outcome;
            }
        };
        if self.enabled
            && outcome.verdict.health == Health::Throttled
            && let Ok(response) = &mut outcome.result
        {
            let (now, delay) = (Instant::now(), outcome.verdict.delay);
            call.emit(EventKind::Throttled { delay });
            let until = clock::after(now, delay.unwrap_or_default().min(LONGEST_PAUSE));
            quotas
                .get_or_insert(key, now, || Line::new(Pause(now)))
                .update(|pause| pause.0 = pause.0.max(until));
            response.extensions_mut().insert(Paced { accepting: false });
        }
        outcome
    }
}

impl Stage for LastCheck {
    #[inline]
    async fn run<B: Send + 'static, N: Next<B>>(
        &self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
        next: &mut N,
    ) -> Outcome<N::Body> {
        let waited = call.now != call.started;
        if waited
            && self
                .quotas
                .get(quota_key(call, request.head()))
                .is_some_and(|line| !line.is_at_rest(call.now))
        {
            return Outcome::refused(Error::new(HELD_BACK));
        }
        next.send(call, request).await
    }
}
