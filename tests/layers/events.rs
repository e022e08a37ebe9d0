//! Counters, hooks and `tracing` output.

use std::{
    cell::RefCell,
    io,
    sync::{Once, mpsc},
};

use tower::Layer;
use tower_steady::{
    CircuitBreakerLayer, RateLimitLayer, ResilienceLayer,
    telemetry::{Cause, EventKind},
    testing::Upstream,
};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::fixtures::*;
use crate::support::net::closed_port;

thread_local! {
    static LOG: RefCell<Option<Vec<u8>>> = const { RefCell::new(None) };
}

struct ThreadLog;

impl io::Write for ThreadLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.as_mut().map_or(Ok(bytes.len()), |log| log.write(bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What the crate logs on this thread during `work`. The subscriber is global because `tracing`
/// caches, for all threads, whether anyone listens.
async fn logged(work: impl Future) -> String {
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| {
        let subscriber = tracing_subscriber::fmt()
            .with_env_filter("tower_steady=trace")
            .with_ansi(false);
        subscriber
            .with_span_events(FmtSpan::CLOSE)
            .with_writer(|| ThreadLog)
            .init();
    });
    LOG.set(Some(Vec::new()));
    work.await;
    String::from_utf8(LOG.take().unwrap()).unwrap()
}

#[track_caller]
fn assert_line(log: &str, parts: &[&str]) {
    let found = log
        .lines()
        .any(|line| parts.iter().all(|part| line.contains(part)));
    assert!(found, "no line with {parts:?} in:\n{log}");
}

#[tokio::test(start_paused = true)]
async fn the_counters_add_up_over_clones() {
    let layer = ResilienceLayer::new();
    for script in [&[200][..], &[404], &[503, 503, 200], &[500]] {
        status(
            &layer.clone().layer(Upstream::new(script.iter().copied())),
            get(URL),
        )
        .await;
    }
    let stats = layer.stats();
    assert_eq!((stats.attempts, stats.retries), (9, 5));
    assert_eq!((stats.retries_succeeded, stats.calls_given_up), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn the_hook_gets_the_story_of_a_call() {
    let (events, story) = mpsc::channel();
    let layer = quick_retry().on_event(move |event| events.send(event.kind()).unwrap());
    status(&layer.layer(Upstream::new([503, 200])), get(URL)).await;

    let events = Vec::from_iter(story.try_iter());
    assert!(
        matches!(
            events[..],
            [
                EventKind::Attempt { number: 1, .. },
                EventKind::Retry {
                    cause: Cause::Status(http::StatusCode::SERVICE_UNAVAILABLE),
                    delay,
                    ..
                },
                EventKind::Attempt { number: 2, .. },
                EventKind::Recovered { attempts: 2, .. },
            ] if delay == ms(10)
        ),
        "{events:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn retries_refusals_and_state_changes_are_logged_with_their_reasons() {
    let breaker = CircuitBreakerLayer::new()
        .consecutive_failures(3)
        .open_for(ms(10_000));
    let client = ResilienceLayer::new()
        .retry(quick_retry())
        .circuit_breaker(breaker)
        .layer(Upstream::new([401, 503]));
    let limited = RateLimitLayer::per_second(1)
        .fail_fast()
        .layer(Upstream::new([200]));
    let log = logged(async {
        for request in [get(URL), post(URL, "order"), get(URL)] {
            _ = call(&client, request).await;
            _ = call(&limited, get(URL)).await;
        }
    })
    .await;

    assert_line(&log, &["not retrying", "cause=401", "reason=not_retryable"]);
    assert_line(
        &log,
        &["not retrying", "cause=503", "reason=not_safe_to_repeat"],
    );
    assert_line(
        &log,
        &[
            "retrying",
            "http://upstream.test",
            "cause=503",
            "delay=10ms",
        ],
    );
    assert_line(
        &log,
        &["circuit changed state", "to=open", "consecutive_failures"],
    );
    assert_line(&log, &["refused", "reason=circuit_open"]);
    assert_line(&log, &["refused", "reason=rate_limited"]);
}

#[tokio::test]
async fn no_part_of_a_url_but_its_origin_is_logged_or_shown() {
    let (_held, address) = closed_port();
    let layer = ResilienceLayer::new().retry(quick_retry());
    let client = layer.layer(http1_client());
    let mut shown = String::new();
    let log = logged(async {
        let url = format!("http://MARKER:MARKER@{address}/MARKER?MARKER=MARKER");
        let error = call(&client, get(url)).await.unwrap_err();
        shown = format!(
            "{error} {error:?} {client:?} {:?}",
            layer.circuits().circuits()
        );
    })
    .await;

    assert_line(&log, &["retrying", &address.to_string(), "cause=connect"]);
    assert!(!(log + &shown).to_uppercase().contains("MARKER"));
}
