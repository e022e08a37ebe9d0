//! Starts a second attempt when the first is slow.

use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project::pin_project;
use tokio::time::Instant;
use tower_service::Service;

use super::latency::Latency;
use super::race::Race;
use crate::budget::Accounts;
use crate::call::{self, Call, CallResult, Outgoing, RequestCopy};
use crate::classify::Health;
use crate::error::BoxError;
use crate::service::{Next, always_ready};
use crate::state::{Keyed, Summarized};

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

/// With no hedger it only passes requests on.
#[derive(Clone)]
pub(crate) struct HedgeService<P, S> {
    pub(crate) hedger: Option<P>,
    pub(crate) inner: S,
}

impl<P, S, B> Service<Outgoing<B>> for HedgeService<P, S>
where
    P: Deref<Target = Hedger> + Clone,
    S: Next<B>,
{
    always_ready!(S::Body);
    type Future = HedgeFuture<P, S, B, S::Future, S::Body>;

    #[inline(always)]
    fn call(&mut self, request: Outgoing<B>) -> Self::Future {
        let hedged = (self.hedger.as_ref())
            .and_then(|hedger| call::with(|call| Hedged::new(hedger, call, &self.inner, &request)));
        HedgeFuture {
            first: Some(self.inner.call(request)),
            hedged,
        }
    }
}

#[pin_project]
pub(crate) struct HedgeFuture<P, S, B, F, R> {
    /// `None` once it has ended in a race.
    #[pin]
    first: Option<F>,
    hedged: MaybeHedged<P, S, B, F, R>,
}

type MaybeHedged<P, S, B, F, R> = Option<Box<Hedged<P, S, B, F, R>>>;

/// State that is allocated only for a request that is safe to hedge.
struct Hedged<P, S, B, F, R> {
    hedger: P,
    latency: Option<Arc<Summarized<Latency>>>,
    race: Option<Race<S, B, F, R>>,
}

impl<P, S, B, F, R> Hedged<P, S, B, F, R>
where
    P: Deref<Target = Hedger> + Clone,
    S: Next<B, Future = F, Body = R>,
    F: Future<Output = CallResult<R>>,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    #[inline(never)]
    fn new(hedger: &P, call: &mut Call, service: &S, request: &Outgoing<B>) -> Option<Box<Self>> {
        if !call.repeatable && !call.request.keyed {
            return None;
        }
        let (delay, latency) = match &hedger.delay {
            Delay::Fixed(delay) => (Some(*delay), None),
            Delay::Percentile(percentile, all) => {
                let make = || Summarized::new(Latency::new(*percentile));
                let latency = all.get_or_insert(call.dependency.id(), call.now, make);
                (latency.estimate(), Some(latency.into_owned()))
            }
        };
        let race = delay.and_then(|delay| {
            let copy = RequestCopy::of(call, request, call.replay_cap)?;
            Some(Race::new(call, service.clone(), copy, delay))
        });
        Some(Box::new(Self {
            hedger: hedger.clone(),
            latency,
            race,
        }))
    }

    #[inline(never)]
    fn poll(&mut self, first: Pin<&mut Option<F>>, cx: &mut Context<'_>) -> Poll<CallResult<R>> {
        let result = ready!(match &mut self.race {
            Some(race) => race.poll(first, &self.hedger.accounts, cx),
            None => poll_alone(first, cx),
        });
        call::with(|call| {
            if call.verdict.health == Health::Success {
                let accounts = &self.hedger.accounts;
                accounts.of(call.dependency.id(), call.now).record_success();
                if let Some(latency) = &self.latency {
                    latency.update(|latency| latency.record(Instant::now() - call.now));
                }
            }
        });
        Poll::Ready(result)
    }
}

#[inline(always)]
fn poll_alone<F: Future>(first: Pin<&mut Option<F>>, cx: &mut Context<'_>) -> Poll<F::Output> {
    first.as_pin_mut().expect("it ends only in a race").poll(cx)
}

impl<P, S, B, F, R> Future for HedgeFuture<P, S, B, F, R>
where
    P: Deref<Target = Hedger> + Clone,
    S: Next<B, Future = F, Body = R>,
    F: Future<Output = CallResult<R>>,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Output = CallResult<R>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<CallResult<R>> {
        let this = self.project();
        match this.hedged {
            None => poll_alone(this.first, cx),
            Some(hedged) => hedged.poll(this.first, cx),
        }
    }
}
