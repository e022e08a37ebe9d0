//! Builds the preset and its overrides from what was read.

use super::layers::{self, Given, Valid};
use super::schema::{RateLimit, Settings};
use super::value::{Switch, Value};
use super::words::Preset;
use crate::concurrency_limit::ConcurrencyLimitLayer;
use crate::pipeline::Shared;
use crate::stack::ResilienceLayer;

/// What an override takes over from the top level as live state, so that no limit is multiplied.
#[derive(Default)]
struct Lent {
    rate_limit: Option<crate::RateLimitLayer>,
    concurrency_limit: Option<ConcurrencyLimitLayer>,
}

pub(super) fn preset(mut top: Settings) -> Result<ResilienceLayer, String> {
    let dependencies = top.dependencies.take().map_or(Vec::new(), |all| all.0);
    let mut preset = build(&top, Lent::default())?;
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
    let own_rates = own_limiter.changes_the_allowance();
    if own_rates && top.rate_limit.as_ref().and_then(|top| top.unkeyed) == Some(true) {
        return Err(
            "rate_limit: cannot have rates of its own, since its calls would escape the top level's `unkeyed` rate",
        );
    }
    let own_slots =
        on(&own.concurrency_limit).is_some_and(|own| own.limit.is_some() || own.adaptive.is_some());
    let slots = preset.bulkhead.clone().filter(|_| !own_slots);
    let lent = Lent {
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
    build(&settings, lent)
}

impl RateLimit {
    fn changes_the_allowance(&self) -> bool {
        self.rate.is_some() || self.burst.is_some() || self.also.is_some() || self.unkeyed.is_some()
    }
}

fn build(settings: &Settings, lent: Lent) -> Valid<ResilienceLayer> {
    let mut base = match settings.preset {
        None | Some(Preset::Default) => ResilienceLayer::new(),
        Some(Preset::Proxy) => ResilienceLayer::proxy(),
        Some(Preset::Llm) => ResilienceLayer::llm(),
    };
    match settings.repeatable {
        Some(true) => base = base.repeatable(),
        Some(false) => base.shared.clear_repeatable(),
        None => {}
    }
    for path in settings.idempotent.iter().flatten() {
        base = base.idempotent(&path.0);
    }
    let retry = base.retry.clone().given(&settings.retry, layers::retry);
    let breaker = layers::breaker(
        base.breaker.clone(),
        &settings.circuit_breaker.clone().unwrap_or_default(),
    )?;
    let limiter = lent.rate_limit.unwrap_or_else(|| base.rate_limit.clone());
    let limiter = layers::rate_limit(limiter, &settings.rate_limit.clone().unwrap_or_default())?;
    let slots = on(&settings.concurrency_limit)
        .map(|slots| layers::concurrency_limit(lent.concurrency_limit, slots));
    let fallback = on(&settings.fallback).map(layers::fallback);
    Ok(base
        .given(&settings.deadline, |layer, limit| layer.deadline(limit.0))
        .given(&settings.attempt_timeout, |layer, limit| {
            layer.attempt_timeout(limit.0)
        })
        .given(&settings.idle_timeout, |layer, limit| {
            layer.idle_timeout(limit.0)
        })
        .given(&settings.upload_stall_timeout, |layer, limit| {
            layer.upload_stall_timeout(limit.0)
        })
        .given(&settings.grpc_codes, |layer, codes| {
            layer.grpc_codes(codes.iter().map(|code| code.0))
        })
        .given(
            on(&settings.idempotency_keys).map(layers::keys),
            ResilienceLayer::idempotency_keys_with,
        )
        .retry(retry)
        .circuit_breaker(breaker)
        .rate_limit(limiter)
        .given(slots.transpose()?, ResilienceLayer::concurrency_limit)
        .given(
            on(&settings.hedge).map(layers::hedge),
            ResilienceLayer::hedge,
        )
        .given(fallback.transpose()?, ResilienceLayer::fallback))
}

fn on<T>(switch: &Option<Switch<T>>) -> Option<&T> {
    switch.as_ref()?.settings_if_on()
}
