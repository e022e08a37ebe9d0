//! Builds the preset and its overrides from what was read.

use super::inherit::Inherit;
use super::layers::{self, Given, Valid};
use super::scalars::{Enabled, Flag};
use super::schema::{RateLimit, Settings, Switch};
use crate::call::Shared;
use crate::concurrency_limit::ConcurrencyLimitLayer;
use crate::stack::ResilienceLayer;

/// What an override takes over from the top level as live state, so that no limit is multiplied.
#[derive(Default)]
struct Inherited {
    rate_limit: Option<crate::RateLimitLayer>,
    concurrency_limit: Option<ConcurrencyLimitLayer>,
}

pub(super) fn preset(mut top: Settings) -> Result<ResilienceLayer, String> {
    let dependencies = top.dependencies.take().map_or(Vec::new(), |all| all.0);
    let mut preset = build(top.clone(), Inherited::default())?;
    for (name, own) in dependencies {
        let layer = build_override(own, &top, &preset)
            .map_err(|fault| format!("dependencies.{name}.{fault}"))?;
        preset = preset.for_dependency(&name, layer);
    }
    Ok(preset)
}

fn build_override(
    own: Settings,
    top: &Settings,
    preset: &ResilienceLayer,
) -> Valid<ResilienceLayer> {
    let own_limiter = own.rate_limit.clone().unwrap_or_default();
    let own_rates = own_limiter.sets_rates();
    let top_limiter = top.rate_limit.clone().unwrap_or_default();
    if own_rates && matches!(top_limiter.unkeyed, Some(Flag(true))) {
        return Err(
            "rate_limit: cannot have rates of its own, since its calls would escape the top level's `unkeyed` rate",
        );
    }
    let own_slots = on(own.concurrency_limit.clone())
        .is_some_and(|own| own.limit.is_some() || own.adaptive.is_some());
    let slots = preset.bulkhead.clone().filter(|_| !own_slots);
    let inherited = Inherited {
        rate_limit: (!own_rates).then(|| preset.rate_limit.clone()),
        concurrency_limit: slots.map(|bulkhead| ConcurrencyLimitLayer {
            wait_chosen: false,
            bulkhead,
            shared: Shared::default(),
        }),
    };
    let mut settings = own.inherit(top);
    // A burst belongs to the rate beside it.
    if let Some(limiter) = &mut settings.rate_limit
        && own_limiter.rate.is_some()
    {
        limiter.burst = own_limiter.burst;
    }
    build(settings, inherited)
}

impl RateLimit {
    fn sets_rates(&self) -> bool {
        self.rate.is_some() || self.burst.is_some() || self.also.is_some() || self.unkeyed.is_some()
    }
}

fn build(settings: Settings, inherited: Inherited) -> Valid<ResilienceLayer> {
    let mut base = settings
        .preset
        .map_or_else(ResilienceLayer::new, |new| new.0());
    match settings.repeatable {
        Some(Flag(true)) => base = base.repeatable(),
        Some(Flag(false)) => base.shared.clear_repeatable(),
        None => {}
    }
    for path in settings.idempotent.into_iter().flat_map(|paths| paths.0) {
        base = base.idempotent(&path.0);
    }
    if let Some(codes) = settings.grpc_codes {
        base = base.grpc_codes(codes.0.into_iter().map(i32::from));
    }
    let retry = layers::retry(base.retry.clone(), settings.retry.unwrap_or_default());
    let breaker = layers::breaker(
        base.breaker.clone(),
        settings.circuit_breaker.unwrap_or_default(),
    )?;
    let limiter = inherited
        .rate_limit
        .unwrap_or_else(|| base.rate_limit.clone());
    let limiter = layers::rate_limit(limiter, settings.rate_limit.unwrap_or_default())?;
    let slots = on(settings.concurrency_limit)
        .map(|slots| layers::concurrency_limit(inherited.concurrency_limit, slots));
    let keys = on(settings.idempotency_keys).map(layers::keys);
    let hedge = on(settings.hedge).map(layers::hedge);
    let fallback = on(settings.fallback).map(layers::fallback);
    Ok(base
        .given(settings.deadline, ResilienceLayer::deadline)
        .given(settings.attempt_timeout, ResilienceLayer::attempt_timeout)
        .given(settings.idle_timeout, ResilienceLayer::idle_timeout)
        .given(
            settings.upload_stall_timeout,
            ResilienceLayer::upload_stall_timeout,
        )
        .given(keys, ResilienceLayer::idempotency_keys_with)
        .retry(retry)
        .circuit_breaker(breaker)
        .rate_limit(limiter)
        .given(slots.transpose()?, ResilienceLayer::concurrency_limit)
        .given(hedge, ResilienceLayer::hedge)
        .given(fallback.transpose()?, ResilienceLayer::fallback))
}

/// The settings of a switch that is on.
fn on<T: Default>(switch: Option<Switch<T>>) -> Option<T> {
    match switch? {
        Switch::Text(Enabled(on)) => on.then(T::default),
        Switch::Table(settings) => Some(settings),
    }
}
