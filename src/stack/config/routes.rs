//! Builds a route from what was read.

use super::effect;
use super::inherit::Inherit;
use super::layers::{self, Given, Valid};
use super::scalars::{Enabled, Flag, Positive};
use super::schema::{Concurrency, RateLimit, Settings, Switch};
use crate::check::require;
use crate::stack::pattern::Pattern;
use crate::{RateLimitLayer, ResilienceLayer, RetryLayer, Route};

/// `host` is the layer that was built from `inherited`. A table that the route has takes its
/// missing fields from `inherited`. For a table that it lacks, the host's layer is used.
pub(super) fn build(
    pattern: Pattern,
    own: Settings,
    inherited: &Settings,
    host: &ResilienceLayer,
) -> Valid<Route> {
    require(own.routes.is_none(), (), "routes: cannot be nested")?;
    require(
        own.preset.is_none(),
        (),
        "preset: is for a whole dependency, not a route",
    )?;
    let rule = "first_token_timeout: is for a whole dependency, not a route";
    require(own.first_token_timeout.is_none(), (), rule)?;
    let rule = "idempotent: is for a whole dependency; give a route `repeatable = true`";
    require(own.idempotent.is_none(), (), rule)?;
    let merged = own.clone().inherit(inherited);
    effect::refuse(&own, &merged)?;

    let mut route = Route::matching(pattern)
        .given(
            own.deadline.map(|limit| limit.0),
            |route, limit| match limit {
                Some(limit) => route.deadline(limit),
                None => route.no_deadline(),
            },
        )
        .given(own.attempt_timeout, Route::attempt_timeout)
        .given(own.idle_timeout, Route::idle_timeout)
        .given(own.upload_stall_timeout, Route::upload_stall_timeout)
        .given(own.repeatable, |route, repeatable| match repeatable {
            true => route.repeatable(),
            false => route.not_repeatable(),
        });
    if let Some(codes) = own.grpc_codes {
        route = route.grpc_codes(codes.0);
    }
    if own.idempotency_keys.is_some() {
        route = match Switch::on(&merged.idempotency_keys) {
            Some(keys) => route.idempotency_keys_with(layers::keys(keys)),
            None => route.no_idempotency_keys(),
        };
    }
    if own.retry.is_some() {
        // A clone of the host's retry layer shares its retry budget.
        let own_budget = Switch::on(&own.retry).is_some_and(|retry| retry.budget.is_some());
        let host_is_off = matches!(inherited.retry, Some(Switch::Text(Enabled(false))));
        let base = if own_budget || host_is_off {
            RetryLayer::new()
        } else {
            host.retry.clone()
        };
        route = match Switch::on(&merged.retry) {
            Some(retry) => route.retry(layers::retry(base, retry)),
            None => route.no_retry(),
        };
    }
    if let Some(breaker) = own.circuit_breaker.and(merged.circuit_breaker) {
        route = route.circuit_breaker(layers::breaker(host.breaker.clone(), breaker)?);
    }
    if let Some((own, merged)) = own.rate_limit.zip(merged.rate_limit) {
        route = rate_limit(route, own.0, merged.0)?;
    }
    if own.concurrency_limit.is_some() {
        route = match Switch::on(&own.concurrency_limit) {
            Some(own) => concurrency_limit(route, own, Switch::on(&inherited.concurrency_limit))?,
            None => route.no_host_concurrency_limit(),
        };
    }
    if own.hedge.is_some() {
        route = match Switch::on(&merged.hedge) {
            Some(hedge) => route.hedge(layers::hedge(hedge)),
            None => route.no_hedge(),
        };
    }
    if own.fallback.is_some() {
        route = match Switch::on(&merged.fallback) {
            Some(fallback) => route.fallback(layers::fallback(fallback)?),
            None => route.no_fallback(),
        };
    }
    Ok(route)
}

/// Builds only the route's own rates. The host's limiter still applies to the route.
fn rate_limit(mut route: Route, own: RateLimit, merged: RateLimit) -> Valid<Route> {
    let rule = "rate_limit: `unkeyed` and `follow_server` are for a whole dependency, not a route";
    require(
        own.unkeyed.is_none() && own.follow_server.is_none(),
        (),
        rule,
    )?;
    let rule = "rate_limit.max_queue: needs a `rate` of the route's own to queue for";
    require(own.max_queue.is_none() || own.has_rates(), (), rule)?;
    if own.rate.as_ref().is_some_and(|rate| rate.0.is_none()) {
        route = route.no_host_rate_limit();
    }
    let own = RateLimit {
        max_queue: merged.max_queue,
        ..own
    };
    Ok(route.rate_limit(layers::rate_limit(RateLimitLayer::adaptive(), own)?))
}

fn concurrency_limit(
    route: Route,
    mut own: Concurrency,
    host: Option<Concurrency>,
) -> Valid<Route> {
    let rule = "concurrency_limit.unkeyed: is for a whole dependency, not a route";
    require(own.unkeyed.is_none(), (), rule)?;
    let has_limit = own.limit.is_some() || matches!(own.adaptive, Some(Flag(true)));
    let rule = "concurrency_limit.max_queue: needs a `limit` of the route's own to queue for";
    require(has_limit || own.max_queue.is_none(), (), rule)?;
    if !has_limit && (own.max_wait.is_some() || host.is_some()) {
        // A limit that is never reached, to carry the route's `max_wait` for the host's slots.
        own.limit = Some(Positive(u32::MAX));
    }
    own.max_queue = own.max_queue.or(host.and_then(|host| host.max_queue));
    Ok(route.concurrency_limit(layers::concurrency_limit(None, own)?))
}
