//! The time that a server names is kept.

use std::collections::HashMap;

use futures_util::future::join_all;
use tower::Layer;
use tower_steady::{
    Backoff, ResilienceLayer, RetryLayer,
    StopReason::*,
    testing::{Reply, Upstream, seed_jitter},
};

use crate::fixtures::*;

/// The wait after `first`, in milliseconds, with no jitter and a backoff of 50 ms.
async fn wait_after(first: Reply) -> Option<u128> {
    let upstream = Upstream::new([first, Reply::ok()]);
    let layer = RetryLayer::new().backoff(Backoff::constant(ms(50)));
    status(&layer.layer(upstream.clone()), get(URL)).await;
    upstream.gaps().first().map(|gap| gap.as_millis())
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_obeyed_on_throttles_and_outages() {
    for status in [429, 503] {
        assert_eq!(
            wait_after(Reply::status(status).header("retry-after", "2")).await,
            Some(2000)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn every_real_form_of_delay_is_read() {
    for (name, value, millis) in [
        ("retry-after", " 3 ", 3000),
        ("retry-after", "2.0", 2000),
        ("retry-after", "0.5", 500),
        ("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT", 7000),
        ("retry-after", "Sunday, 06-Nov-94 08:49:37 GMT", 7000),
        ("retry-after", "Sun Nov  6 08:49:37 1994", 7000),
        ("retry-after-ms", "1500", 1500),
        ("x-ms-retry-after-ms", "1500", 1500),
        ("x-amz-retry-after", "1500", 1500),
    ] {
        let reply = Reply::status(503).header("date", "Sun, 06 Nov 1994 08:49:30 GMT");
        assert_eq!(
            wait_after(reply.header(name, value)).await,
            Some(millis),
            "{name}: {value}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn odd_delays_fall_back_to_backoff_and_huge_ones_are_above_the_cap() {
    for odd in [
        "-1",
        "NaN",
        "inf",
        "",
        "zwölf",
        "0",
        "Sun, 06 Nov 1994 08:49:37 GMT",
    ] {
        assert_eq!(wait_after(throttle(odd)).await, Some(50), "{odd}");
    }
    assert_eq!(wait_after(throttle(&"9".repeat(30))).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_delay_above_the_cap_is_returned_at_once_and_one_at_the_cap_is_waited_in_full() {
    let client = ResilienceLayer::new().layer(Upstream::new([throttle("3600")]));
    let (response, took) = timed(call(&client, get(URL))).await;
    assert_eq!((ending(&response), took), ((1, DelayTooLong), secs(0)));
    assert_eq!(response.unwrap().headers()["retry-after"], "3600");

    let upstream = Upstream::new([throttle("120"), Reply::ok()]);
    assert_eq!(
        status(&ResilienceLayer::new().layer(upstream.clone()), get(URL)).await,
        200
    );
    assert!(upstream.gaps()[0] >= secs(120));

    let strict = RetryLayer::new()
        .max_server_delay(secs(5))
        .layer(Upstream::new([throttle("6")]));
    assert_eq!(ending(&call(&strict, get(URL)).await), (1, DelayTooLong));
}

#[tokio::test(start_paused = true)]
async fn a_delay_past_the_deadline_is_returned_at_once() {
    let client = ResilienceLayer::new()
        .deadline(secs(2))
        .layer(Upstream::new([throttle("30")]));
    let (response, took) = timed(call(&client, get(URL))).await;
    assert_eq!((ending(&response), took), ((1, Deadline), secs(0)));
    assert_eq!(response.unwrap().status(), 429);
}

#[tokio::test(start_paused = true)]
async fn throttled_callers_come_back_spread_out_and_never_early() {
    seed_jitter(1);
    for delay in [1, 10] {
        let throttles = vec![throttle(&delay.to_string()).delay(ms(1)); 100];
        let upstream = Upstream::new(throttles.into_iter().chain([Reply::ok()]));
        let client = RetryLayer::new().layer(upstream.clone());
        let statuses = join_all((0..100).map(|_| status(&client, get(URL)))).await;
        assert_eq!(statuses, [200; 100]);

        let requests = upstream.requests();
        let mut slots = HashMap::new();
        for retry in &requests[100..] {
            let waited = retry.at - requests[0].at;
            assert!(waited >= secs(delay));
            *slots
                .entry(waited.as_millis() / u128::from(10 * delay))
                .or_insert(0) += 1;
        }
        assert!(slots.values().all(|arrivals| *arrivals <= 15), "{slots:?}");
    }
}
