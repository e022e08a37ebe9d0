//! Builds the preset and its overrides from what was read.

use super::inherit::Inherit;
use super::layers::{self, Given, Valid};
use super::overrides::Override;
use super::scalars::{Enabled, Flag};
use super::schema::{Settings, Switch};
use super::{effect, routes};
use crate::call::Shared;
use crate::concurrency_limit::ConcurrencyLimitLayer;
use crate::stack::ResilienceLayer;

/// The limiters that an override shares with the top level. New ones with the same settings would
/// multiply the limit.
#[derive(Default)]
struct Inherited {
    rate_limit: Option<crate::RateLimitLayer>,
    concurrency_limit: Option<ConcurrencyLimitLayer>,
}

pub(super) fn preset(mut top: Settings) -> Result<ResilienceLayer, String> {
    let mut dependencies = top.dependencies.take().map_or(Vec::new(), |all| all.0);
    dependencies.sort_by_cached_key(Override::narrowness);
    effect::warn("", &top, &top);
    let mut preset = build_with_routes(top.clone(), Inherited::default())?;
    for Override { name, settings, .. } in dependencies {
        let place = format!("dependencies.{}.", name.trim());
        let layer =
            build_override(&place, settings, &top, &preset).map_err(|fault| place + &fault)?;
        preset = preset.for_dependency(&name, layer);
    }
    Ok(preset)
}

fn build_override(
    place: &str,
    own: Settings,
    top: &Settings,
    preset: &ResilienceLayer,
) -> Result<ResilienceLayer, String> {
    let own_limiter = own.rate_limit.clone().unwrap_or_default().0;
    let own_rates = own_limiter.rate.is_some()
        || own_limiter.burst.is_some()
        || own_limiter.also.is_some()
        || own_limiter.unkeyed.is_some();
    let top_limiter = top.rate_limit.clone().unwrap_or_default().0;
    if own_rates && matches!(top_limiter.unkeyed, Some(Flag(true))) {
        return Err(
            "rate_limit: cannot have rates of its own, since its calls would escape the top level's `unkeyed` rate".into(),
        );
    }
    let own_slots = Switch::on(&own.concurrency_limit)
        .is_some_and(|own| own.limit.is_some() || own.adaptive.is_some() || own.unkeyed.is_some());
    let top_slots = Switch::on(&top.concurrency_limit).unwrap_or_default();
    if own_slots && matches!(top_slots.unkeyed, Some(Flag(true))) {
        return Err(
            "concurrency_limit: cannot have a limit of its own, since its calls would escape the top level's `unkeyed` one".into(),
        );
    }
    let slots = preset.bulkhead.clone().filter(|_| !own_slots);
    let inherited = Inherited {
        rate_limit: (!own_rates).then(|| preset.rate_limit.clone()),
        concurrency_limit: slots.map(|bulkhead| ConcurrencyLimitLayer {
            wait_chosen: false,
            bulkhead,
            shared: Shared::default(),
        }),
    };
    let mut settings = own.clone().inherit(top);
    // An override that sets its own `rate` does not inherit `burst`.
    if let Some(limiter) = &mut settings.rate_limit
        && own_limiter.rate.is_some()
    {
        limiter.0.burst = own_limiter.burst;
    }
    effect::warn(place, &own, &settings);
    build_with_routes(settings, inherited)
}

fn build_with_routes(
    mut settings: Settings,
    inherited: Inherited,
) -> Result<ResilienceLayer, String> {
    let routes = settings.routes.take().map_or(Vec::new(), |all| all.0);
    let mut layer = build(settings.clone(), inherited)?;
    for own in routes {
        let route = routes::build(own.key, own.settings, &settings, &layer)
            .map_err(|fault| format!("routes.{}.{fault}", own.name.trim()))?;
        layer = layer.route(route);
    }
    Ok(layer)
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
        base = base.grpc_codes(codes.0);
    }
    #[cfg(feature = "llm")]
    let base = base.given(
        settings.first_token_timeout,
        ResilienceLayer::first_token_timeout,
    );
    #[cfg(not(feature = "llm"))]
    if settings.first_token_timeout.is_some() {
        return Err("first_token_timeout: needs the `llm` feature");
    }
    let retry = match &settings.retry {
        Some(Switch::Text(Enabled(false))) => base.retry.clone().max_retries(0),
        retry => layers::retry(base.retry.clone(), Switch::on(retry).unwrap_or_default()),
    };
    let breaker = layers::breaker(
        base.breaker.clone(),
        settings.circuit_breaker.unwrap_or_default(),
    )?;
    let limiter = inherited
        .rate_limit
        .unwrap_or_else(|| base.rate_limit.clone());
    let limiter = layers::rate_limit(limiter, settings.rate_limit.unwrap_or_default().0)?;
    let slots = Switch::on(&settings.concurrency_limit)
        .map(|slots| layers::concurrency_limit(inherited.concurrency_limit, slots));
    let keys = Switch::on(&settings.idempotency_keys).map(layers::keys);
    let hedge = Switch::on(&settings.hedge).map(layers::hedge);
    let fallback = Switch::on(&settings.fallback).map(layers::fallback);
    Ok(base
        .given(
            settings.deadline.and_then(|limit| limit.0),
            ResilienceLayer::deadline,
        )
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
