//! Passes each table's fields to its layer's setters.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Response};

use super::quantity::RateOrUnlimited;
use super::schema::{self, FurtherRate};
use super::whole::OpenFor;
use super::words::{HedgeDelay, Window};
use crate::body::Body;
use crate::circuit_breaker::CircuitBreakerLayer;
use crate::concurrency_limit::ConcurrencyLimitLayer;
use crate::fallback::FallbackLayer;
use crate::hedge::HedgeLayer;
use crate::idempotency::IdempotencyKeyLayer;
use crate::rate_limit::{Rate, RateLimitLayer};
use crate::retry::{Backoff, RetryLayer};

/// The error names fields that make no sense together.
pub(super) type Valid<T> = Result<T, &'static str>;

pub(super) trait Given: Sized {
    /// Calls the setter only if the field is present.
    fn given<T>(self, field: impl IntoIterator<Item = T>, set: impl Fn(Self, T) -> Self) -> Self {
        field.into_iter().fold(self, set)
    }
}

impl<T> Given for T {}

pub(super) fn keys(keys: &schema::Keys) -> IdempotencyKeyLayer {
    IdempotencyKeyLayer::new()
        .given(&keys.header, IdempotencyKeyLayer::header)
        .given(keys.methods.clone(), IdempotencyKeyLayer::methods)
        .given(keys.quoted.filter(|quoted| *quoted), |layer, _| {
            layer.quoted()
        })
}

pub(super) fn retry(layer: RetryLayer, retry: &schema::Retry) -> RetryLayer {
    layer
        .given(retry.max_retries, RetryLayer::max_retries)
        .given(
            retry.max_throttled_retries,
            RetryLayer::max_throttled_retries,
        )
        .given(retry.max_server_delay, RetryLayer::max_server_delay)
        .given(retry.budget, RetryLayer::budget)
        .given(retry.backoff.as_ref().map(backoff), RetryLayer::backoff)
        .given(&retry.replay_cap, |layer, cap| layer.replay_cap(cap.0))
        .given(&retry.buffer_responses, |layer, cap| {
            layer.buffer_responses(cap.0)
        })
}

fn backoff(backoff: &schema::Backoff) -> Backoff {
    backoff
        .base
        .map_or_else(Backoff::default, Backoff::exponential)
        .given(&backoff.factor, |backoff, factor| backoff.factor(factor.0))
        .given(backoff.cap, Backoff::cap)
        .given(backoff.jitter, Backoff::jitter)
}

pub(super) fn breaker(
    layer: CircuitBreakerLayer,
    breaker: &schema::Breaker,
) -> Valid<CircuitBreakerLayer> {
    let slow_calls = breaker.slow_calls.as_ref().map(|slow| {
        let both = slow.threshold.as_ref().zip(slow.rate.as_ref());
        both.ok_or("circuit_breaker.slow_calls: needs both `threshold` and `rate`")
    });
    Ok(layer
        .given(&breaker.consecutive_failures, |layer, failures| {
            layer.consecutive_failures(failures.0)
        })
        .given(&breaker.failure_rate, |layer, rate| {
            layer.failure_rate(rate.0)
        })
        .given(slow_calls.transpose()?, |layer, (threshold, rate)| {
            layer.slow_calls(threshold.0, rate.0)
        })
        .given(&breaker.window, |layer, window| match *window {
            Window::Calls(calls) => layer.window_calls(calls),
            Window::Time(length) => layer.window_time(length),
        })
        .given(&breaker.minimum_calls, |layer, calls| {
            layer.minimum_calls(calls.0)
        })
        .given(breaker.open_for, |layer, period| match period {
            OpenFor::Exactly(period) => layer.open_for(period),
            OpenFor::Growing(first, longest) => layer.open_for_growing(first, longest),
        })
        .given(breaker.max_wait, CircuitBreakerLayer::max_wait)
        .given(&breaker.probes, |layer, probes| layer.probes(probes.0))
        .given(&breaker.probe_timeout, |layer, limit| {
            layer.probe_timeout(limit.0)
        })
        .given(&breaker.close_after, |layer, successes| {
            layer.close_after(successes.0)
        }))
}

pub(super) fn rate_limit(
    layer: RateLimitLayer,
    limit: &schema::RateLimit,
) -> Valid<RateLimitLayer> {
    let mut rates = Vec::new();
    match (&limit.rate, &limit.burst) {
        (Some(RateOrUnlimited(Some(rate))), burst) => {
            rates.push(
                rate.clone()
                    .given(burst, |rate, burst| rate.burst(burst.0.into())),
            );
        }
        (_, Some(_)) => return Err("rate_limit.burst: needs a `rate` to apply to"),
        (_, None) => {}
    }
    for further in limit.also.iter().flatten() {
        rates.extend(further_rate(further)?);
    }
    layer.set_rates(rates);
    Ok(layer
        .given(limit.unkeyed.filter(|unkeyed| *unkeyed), |layer, _| {
            layer.unkeyed()
        })
        .given(limit.max_wait, RateLimitLayer::max_wait)
        .given(limit.max_queue, |layer, callers| {
            layer.max_queue(callers as usize)
        })
        .given(limit.follow_server, RateLimitLayer::follow_server))
}

fn further_rate(further: &FurtherRate) -> Valid<Option<Rate>> {
    let rate = further
        .rate
        .clone()
        .ok_or("rate_limit.also: each entry needs a `rate`")?;
    Ok(rate.0.map(|rate| {
        rate.given(&further.burst, |rate, burst| rate.burst(burst.0.into()))
            .given(&further.unit, |rate, unit| rate.of(&unit.0))
    }))
}

pub(super) fn concurrency_limit(
    lent: Option<ConcurrencyLimitLayer>,
    slots: &schema::Concurrency,
) -> Valid<ConcurrencyLimitLayer> {
    let layer = match (lent, &slots.limit, slots.adaptive == Some(true)) {
        (Some(lent), ..) => lent,
        (None, Some(limit), false) => ConcurrencyLimitLayer::new(limit.0),
        (None, Some(limit), true) => ConcurrencyLimitLayer::adaptive_up_to(limit.0),
        (None, None, true) => ConcurrencyLimitLayer::adaptive(),
        (None, None, false) => {
            return Err("concurrency_limit: needs a `limit`, or `adaptive = true`");
        }
    };
    Ok(layer
        .given(slots.max_wait, ConcurrencyLimitLayer::max_wait)
        .given(slots.max_queue, |layer, callers| {
            layer.max_queue(callers as usize)
        }))
}

pub(super) fn hedge(hedge: &schema::Hedge) -> HedgeLayer {
    let layer = match hedge.after {
        None => HedgeLayer::new(),
        Some(HedgeDelay::Fixed(delay)) => HedgeLayer::after(delay),
        Some(HedgeDelay::Percentile(share)) => HedgeLayer::at_percentile(share),
    };
    layer.given(hedge.budget, HedgeLayer::budget)
}

pub(super) fn fallback(fallback: &schema::Fallback) -> Valid<FallbackLayer> {
    let status = fallback.status.ok_or("fallback: needs a `status`")?;
    let content_type = fallback.content_type.clone();
    let body = fallback
        .body
        .clone()
        .map_or_else(Bytes::new, |body| body.0.into());
    Ok(FallbackLayer::new().respond_with(move |failure| {
        // A fixed answer to a write would hide that the write was lost.
        if failure.method() != Method::GET {
            return None;
        }
        let mut response = Response::new(Body::from(body.clone()));
        *response.status_mut() = status;
        response
            .headers_mut()
            .extend(content_type.clone().map(|value| (CONTENT_TYPE, value)));
        Some(response)
    }))
}
