//! The race between an attempt and its hedge.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, join, select};
use tokio::time::{Instant, timeout_at};

use super::latency::Latency;

use crate::budget::Accounts;
use crate::classify::Health;
use crate::clock;
use crate::error::BoxError;
use crate::pipeline::{Call, Embargo, Next, Outbound, Outcome, PackedHeaders, Spare, Stage};
use crate::state::{Keyed, Summarized};
use crate::telemetry::EventKind;

#[derive(Clone, Debug)]
pub(super) enum Delay {
    Fixed(Duration),
    Percentile(f64, Arc<Keyed<Summarized<Latency>>>),
}

#[derive(Clone, Debug)]
pub(crate) struct Hedger {
    pub(super) delay: Delay,
    pub(super) accounts: Accounts,
}

impl Stage for Hedger {
    async fn run<B: Send + 'static, N: Next<B>>(
        &self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
        next: &mut N,
    ) -> Outcome<N::Body> {
        if !call.repeatable && !call.asked.keyed {
            return next.send(call, request).await;
        }
        let dependency = call.dependency.id();
        let (delay, latency) = match &self.delay {
            Delay::Fixed(delay) => (Some(*delay), None),
            Delay::Percentile(percentile, all) => {
                let latency = all.get_or_insert(dependency, call.now, || {
                    Summarized::new(Latency::new(*percentile))
                });
                (latency.estimate(), Some(latency))
            }
        };
        let mut headers = PackedHeaders::new();
        let cap = call.replay_cap;
        let spare = delay.and_then(|_| Spare::of(call, request, cap, &mut headers));
        let outcome = match delay.zip(spare) {
            Some((delay, mut spare)) => self.race(call, request, &mut spare, next, delay).await,
            None => next.send(call, request).await,
        };
        if outcome.verdict.health == Health::Success {
            self.accounts.of(dependency, call.now).record_success();
            if let Some(latency) = latency {
                latency.update(|latency| latency.record(Instant::now() - call.now));
            }
        }
        outcome
    }
}

impl Hedger {
    async fn race<B: Send + 'static, N: Next<B>>(
        &self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
        spare: &mut Spare<'_, B>,
        next: &mut N,
        delay: Duration,
    ) -> Outcome<N::Body> {
        let (mut hedge_call, mut hedge_next) = (call.clone(), next.clone());
        hedge_call.tally.attempts += 1;
        let before_hedge = hedge_call.tally.attempts;
        let writes = !call.asked.method.is_safe();
        let embargo = Embargo::default();
        request.head_mut().extensions.insert(embargo.clone());
        let outcome = {
            let mut first = pin!(next.send(call, request));
            if let Ok(outcome) =
                timeout_at(clock::after(hedge_call.now, delay), first.as_mut()).await
            {
                return outcome;
            }
            hedge_call.now = Instant::now();
            // An upload that is still coming cannot be sent twice at once.
            let affordable = spare.body.is_complete()
                && (self.accounts.of(hedge_call.dependency.id(), hedge_call.now))
                    .withdraw(1.0, hedge_call.now);
            let Some(mut request) = affordable.then(|| spare.request(&hedge_call)).flatten() else {
                return first.await;
            };
            request.head_mut().extensions.insert(embargo.clone());
            hedge_call.emit(EventKind::Hedged { after: delay });
            match select(
                first,
                Box::pin(hedge_next.send(&mut hedge_call, &mut request)),
            )
            .await
            {
                Either::Left((early, rival)) => settle(early, rival, &embargo, writes).await,
                Either::Right((early, rival)) => settle(early, rival, &embargo, writes).await,
            }
        };
        if hedge_call.tally.attempts > before_hedge {
            // Either attempt may be the one that answered, so neither vouches for the other.
            call.tally.attempts += hedge_call.tally.attempts - before_hedge;
            call.tally.processed |= hedge_call.tally.processed;
            call.tally.processed_before_last = call.tally.processed;
        }
        outcome
    }
}

/// Returns the early outcome if it is a real answer, and otherwise gives its rival the chance.
async fn settle<R>(
    mut early: Outcome<R>,
    rival: impl Future<Output = Outcome<R>>,
    embargo: &Embargo,
    writes: bool,
) -> Outcome<R>
where
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    let answered = early.verdict.health == Health::Success && !early.verdict.retry;
    // A write may be rejected, as with a 404 or a 412, only because its rival has just succeeded.
    if answered && (early.verdict.is_success() || !writes) {
        return early;
    }
    if let Some(delay) = early.verdict.delay {
        embargo.impose(clock::after(Instant::now(), delay));
    }
    // The rival may be queueing for the very slot that this response holds.
    let (_, late) = join(early.set_aside::<()>(Instant::now(), None), rival).await;
    // The answer that names the longer wait goes up, where a separate retry layer can read it too.
    let outranked = late.verdict.retry && early.verdict.delay > late.verdict.delay;
    if late.is_refusal() || outranked || (answered && !late.verdict.is_success()) {
        early
    } else {
        late
    }
}
