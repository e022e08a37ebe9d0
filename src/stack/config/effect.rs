//! Finds fields that have no effect because of other fields.

use super::layers::Valid;
use super::scalars::{Callers, Delay};
use super::schema::{Settings, Switch};
use crate::Jitter;

/// The top level and dependencies only warn, since files that have such fields must still load.
pub(super) fn warn(place: &str, own: &Settings, merged: &Settings) {
    for field in without_effect(own, merged) {
        tracing::warn!(target: "tower_steady", "{place}{field}");
    }
}

pub(super) fn refuse(own: &Settings, merged: &Settings) -> Valid<()> {
    without_effect(own, merged).next().map_or(Ok(()), Err)
}

/// Checks only the fields written in `own`, against the `merged` settings. An inherited field may
/// have an effect where it was written.
fn without_effect(own: &Settings, merged: &Settings) -> impl Iterator<Item = &'static str> {
    let [own, merged] = [own, merged].map(|settings| {
        let backoff = Switch::on(&settings.retry).and_then(|retry| retry.backoff);
        (
            backoff.unwrap_or_default(),
            settings.circuit_breaker.clone().unwrap_or_default(),
            settings.rate_limit.clone().unwrap_or_default().0,
            Switch::on(&settings.concurrency_limit).unwrap_or_default(),
        )
    });
    let ((own_backoff, own_breaker, own_rates, own_slots), (backoff, breaker, rates, slots)) =
        (own, merged);
    let unused_queue = |queue: Option<Callers>, wait: Option<Delay>| {
        queue.is_some_and(|callers| callers.0 > 0) && wait.is_some_and(|wait| wait.0.is_zero())
    };
    let fields = [
        (
            own_backoff.factor.is_some()
                && (backoff.jitter).is_some_and(|jitter| jitter.0 == Jitter::Decorrelated),
            "retry.backoff.factor: has no effect with decorrelated jitter",
        ),
        (
            (own_breaker.window.is_some() || own_breaker.minimum_calls.is_some())
                && breaker.consecutive_failures.is_some()
                && (breaker.failure_rate.is_none() && breaker.slow_calls.is_none()),
            "circuit_breaker: `window` and `minimum_calls` have no effect on `consecutive_failures`",
        ),
        (
            (own_rates.also.iter().flat_map(|list| &list.0)).any(|also| also.rate.0.is_none()),
            "rate_limit.also: an unlimited rate has no effect",
        ),
        (
            unused_queue(own_rates.max_queue, rates.max_wait),
            "rate_limit.max_queue: has no effect unless `max_wait` lets calls wait",
        ),
        (
            unused_queue(own_slots.max_queue, slots.max_wait),
            "concurrency_limit.max_queue: has no effect unless `max_wait` lets calls wait",
        ),
    ];
    (fields.into_iter()).filter_map(|(is_idle, message)| is_idle.then_some(message))
}
