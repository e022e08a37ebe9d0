//! A route's own rate and concurrency limit, which hold as well as its host's.

use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project::pin_project;
use tower_service::Service;

use super::layer::ResilienceLayer;
use super::pattern::Pattern;
use crate::call::Outgoing;
use crate::concurrency_limit::{Bulkhead, ConcurrencyLimitLayer};
use crate::rate_limit::{RateGate, RateLimitLayer};
use crate::service::{GateFuture, Gated, Next, always_ready};

/// A route's limit settings.
#[derive(Clone, Debug, Default)]
pub(super) struct RouteLimits {
    pub(super) rate: Option<RateLimitLayer>,
    pub(super) slots: Option<ConcurrencyLimitLayer>,
    pub(super) skips_host_rate: bool,
    pub(super) skips_host_slots: bool,
}

impl RouteLimits {
    /// Changes a copy of the host's settings into the route's.
    #[cfg_attr(not(feature = "redis"), expect(unused_variables))]
    pub(super) fn apply(&self, pattern: &Pattern, layer: &mut ResilienceLayer) {
        let rate = self.rate.clone().map(|mut own| {
            let (host, wait) = (&mut layer.rate_limit, &mut own.rate.limits.max_wait);
            share_wait(own.wait_chosen, wait, &mut host.rate.limits.max_wait);
            host.quota.limits.max_wait = *wait;
            #[cfg(feature = "redis")]
            if !own.rate.shares_allowance_with(&host.rate) {
                own.rate.join_fleet_of(&host.rate, pattern.to_string());
            }
            Arc::new(own.rate)
        });
        let slots = self.slots.clone().map(|mut own| {
            if let Some(host) = &mut layer.bulkhead {
                let wait = &mut own.bulkhead.limits.max_wait;
                share_wait(own.wait_chosen, wait, &mut host.limits.max_wait);
            }
            Arc::new(own.bulkhead)
        });
        // If the route's limiter is a clone of the host's, remove the host's, or each call would
        // pay twice.
        let same_rate = |own: &Arc<RateGate>| own.shares_allowance_with(&layer.rate_limit.rate);
        if self.skips_host_rate || rate.as_ref().is_some_and(same_rate) {
            layer.rate_limit.rate = RateLimitLayer::adaptive().rate;
        }
        let both = slots.as_ref().zip(layer.bulkhead.as_ref());
        if self.skips_host_slots || both.is_some_and(|(own, host)| own.shares_slots_with(host)) {
            layer.bulkhead = None;
        }
        layer.route_gates =
            (rate.is_some() || slots.is_some()).then_some(RouteGates { rate, slots });
    }
}

/// Gives the route and its host the same `max_wait`, since a call's waits of one kind are added up.
fn share_wait(own_was_chosen: bool, own: &mut Duration, host: &mut Duration) {
    match own_was_chosen {
        true => *host = *own,
        false => *own = *host,
    }
}

#[derive(Clone, Debug)]
pub(super) struct RouteGates {
    rate: Option<Arc<RateGate>>,
    slots: Option<Arc<Bulkhead>>,
}

/// Applies a route's limits above the host's, so that a call which waits for them holds none of the
/// host's concurrency slots.
#[derive(Clone)]
pub(super) struct RouteGated<P, S> {
    pub(super) gates: Option<P>,
    pub(super) inner: S,
}

type BehindRate<S> = Gated<Arc<RateGate>, S>;
type BehindRateFuture<S, B, F> = GateFuture<Arc<RateGate>, RateGate, S, B, F>;
type BehindBothFuture<S, B, F> =
    GateFuture<Arc<Bulkhead>, Bulkhead, BehindRate<S>, B, BehindRateFuture<S, B, F>>;

impl<P: Deref<Target = RouteGates>, S: Next<B>, B> Service<Outgoing<B>> for RouteGated<P, S> {
    always_ready!(S::Body);
    type Future = RouteFuture<S::Future, BehindBothFuture<S, B, S::Future>>;

    #[inline(always)]
    fn call(&mut self, request: Outgoing<B>) -> Self::Future {
        match &self.gates {
            None => RouteFuture::Direct(self.inner.call(request)),
            Some(gates) => RouteFuture::Gated(gates.call(&self.inner, request)),
        }
    }
}

impl RouteGates {
    #[cold]
    #[inline(never)]
    fn call<S: Next<B>, B>(
        &self,
        inner: &S,
        request: Outgoing<B>,
    ) -> Pin<Box<BehindBothFuture<S, B, S::Future>>> {
        let inner = Gated::new(self.rate.clone(), inner.clone());
        Box::pin(Gated::new(self.slots.clone(), inner).call(request))
    }
}

/// The gates are boxed and out of line, so that calls which have none do not carry them.
#[pin_project(project = RouteProjection)]
pub(super) enum RouteFuture<F, G> {
    Direct(#[pin] F),
    Gated(Pin<Box<G>>),
}

impl<F: Future, G: Future<Output = F::Output>> Future for RouteFuture<F, G> {
    type Output = F::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        match self.project() {
            RouteProjection::Direct(future) => future.poll(cx),
            RouteProjection::Gated(future) => poll_out_of_line(future.as_mut(), cx),
        }
    }
}

#[cold]
#[inline(never)]
fn poll_out_of_line<G: Future>(future: Pin<&mut G>, cx: &mut Context<'_>) -> Poll<G::Output> {
    future.poll(cx)
}
