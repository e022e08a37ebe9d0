//! A delay that a run of refusals names holds for every call that shares their quota, but for
//! trials. A new client's first answer counts as a run, since there is nothing to set against it.

use std::time::Duration;

use http::Request;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{Deadline, ErrorKind, ResilienceLayer};

use crate::support::{URL, get, ms, secs};
use crate::workload;

/// Refuses request number `nth`, from zero, asking for `delay`.
fn refusing(nth: usize, delay: &'static str) -> Upstream {
    let mut replies = vec![Reply::ok(); nth];
    replies.extend([Reply::status(429).header("retry-after", delay), Reply::ok()]);
    Upstream::new(replies.into_iter().map(|reply| reply.delay(ms(10))))
}

#[tokio::test(start_paused = true)]
async fn one_refusal_among_accepted_calls_delays_only_its_own_call() {
    let client = ResilienceLayer::new().layer(refusing(40, "2"));
    let run = workload::workers(&client, URL, 20, 1000).await;
    assert_eq!((run.failed, run.latencies[998]), (0, ms(10)));
    assert!(run.latencies[999] >= secs(2));
}

#[tokio::test(start_paused = true)]
async fn a_run_of_refusals_pauses_every_worker_and_release_is_gradual() {
    let mut replies = vec![Reply::ok(); 40];
    replies.extend(vec![Reply::status(429).header("retry-after", "2"); 10]);
    replies.push(Reply::ok());
    let upstream = Upstream::new(replies.into_iter().map(|reply| reply.delay(ms(10))));
    let client = ResilienceLayer::new().layer(upstream.clone());
    // Ten calls are refused, and the other ten arrive just afterwards.
    assert_eq!(workload::workers(&client, URL, 20, 40).await.failed, 0);
    let (refused, others) = tokio::join!(workload::workers(&client, URL, 10, 10), async {
        sleep(ms(20)).await;
        workload::workers(&client, URL, 10, 950).await
    });
    assert_eq!(refused.failed + others.failed, 0);

    let arrivals: Vec<Instant> = upstream.requests().iter().map(|r| r.at).collect();
    let (told, later) = (arrivals[49] + ms(10), &arrivals[50..]);
    assert!(later[0] >= told + secs(2), "{:?}", later[0] - told);
    assert!(
        later[19] - later[0] >= ms(200),
        "the workers came back together"
    );
    assert!(
        others.elapsed < secs(5),
        "the refusals slowed the rest of the run: {:?}",
        others.elapsed
    );
}

#[tokio::test(start_paused = true)]
async fn other_hosts_and_other_credentials_go_on() {
    for header in ["authorization", "x-api-key", "api-key"] {
        let client = ResilienceLayer::new().layer(refusing(0, "30"));
        let wait_of = async |url: &str, key: &str| {
            let started = Instant::now();
            let request = Request::get(url)
                .header(header, key)
                .body(String::new())
                .unwrap();
            assert_eq!(client.clone().oneshot(request).await.unwrap().status(), 200);
            started.elapsed()
        };
        tokio::join!(wait_of(URL, "first"), async {
            sleep(secs(1)).await;
            assert_eq!(wait_of(URL, "second").await, ms(10));
            assert_eq!(wait_of("http://other.test/", "first").await, ms(10));
            // It goes as the first trial, 3 s after the refusal.
            assert!(wait_of(URL, "first").await.abs_diff(secs(2)) <= ms(20));
        });
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_cannot_outlast_the_pause_is_refused_at_once() {
    let upstream = refusing(0, "30");
    let client = ResilienceLayer::new().layer(upstream.clone());
    tokio::spawn(client.clone().oneshot(get(URL)));
    sleep(secs(1)).await;

    let mut request = get(URL);
    request.extensions_mut().insert(Deadline::after(secs(5)));
    let started = Instant::now();
    let error = client.oneshot(request).await.unwrap_err();
    assert_eq!(
        (error.kind(), started.elapsed()),
        (ErrorKind::RateLimited, Duration::ZERO)
    );
    assert!(
        error
            .retry_after()
            .is_some_and(|wait| wait > secs(29) && wait < secs(30))
    );
    assert_eq!(upstream.request_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_long_delay_refuses_calls_but_for_trials_at_most_two_minutes_apart() {
    for delay in ["3600", "999999999999999999999999999999"] {
        let refusal = Reply::status(429).header("retry-after", delay);
        let upstream = Upstream::new([refusal]);
        let client = ResilienceLayer::new().layer(upstream.clone());
        for _ in 0..600 {
            match client.clone().oneshot(get(URL)).await {
                Ok(trial) => assert_eq!(trial.status(), 429),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::RateLimited);
                    assert!(error.retry_after() >= Some(secs(3480)));
                    assert!(!error.may_have_been_processed());
                }
            }
            sleep(secs(1)).await;
        }
        let gaps: Vec<_> = upstream.gaps().iter().map(Duration::as_secs).collect();
        assert_eq!(gaps, [3, 3, 6, 12, 24, 48, 96, 120, 120, 120]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_trial_that_is_accepted_ends_a_long_delay() {
    let upstream = refusing(0, "3600");
    let client = ResilienceLayer::new().layer(upstream.clone());
    let call = || client.clone().oneshot(get(URL));
    assert_eq!(call().await.unwrap().status(), 429);
    sleep(secs(2)).await;
    assert_eq!(call().await.unwrap_err().kind(), ErrorKind::RateLimited);

    sleep(secs(1)).await;
    let run = workload::workers(&client, URL, 10, 10).await;
    assert!(run.failed == 0 && run.elapsed < secs(2));
    assert!(
        upstream.gaps()[1] >= ms(10),
        "the others waited for the answer to the first"
    );
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_waiting_are_refused_when_a_long_delay_is_named() {
    let refusal = |delay| Reply::status(429).header("retry-after", delay);
    let upstream = Upstream::new([refusal("5"), refusal("200"), Reply::ok()]);
    let run = workload::workers(&ResilienceLayer::new().layer(upstream.clone()), URL, 10, 10).await;
    assert_eq!((run.failed, upstream.request_count()), (10, 2));
    assert!(run.elapsed < secs(10));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_refuses_everything_gets_no_extra_retries() {
    let upstream = Upstream::new([429]);
    let client = ResilienceLayer::new().layer(upstream.clone());
    for calls in 1..=3 {
        assert_eq!(
            client.clone().oneshot(get(URL)).await.unwrap().status(),
            429
        );
        assert_eq!(upstream.request_count(), 4 * calls);
    }
}

#[tokio::test(start_paused = true)]
async fn full_speed_returns_after_a_spell_of_refusals() {
    let upstream = Upstream::new([Reply::ok().delay(ms(10))]).counts_only();
    let client = ResilienceLayer::new().layer(upstream.clone());
    workload::workers(&client, URL, 20, 200).await;

    upstream.set_script([Reply::status(429).delay(ms(10))]);
    let (run, ()) = tokio::join!(workload::workers(&client, URL, 20, 200), async {
        sleep(secs(30)).await;
        upstream.set_script([Reply::ok().delay(ms(10))]);
    });
    assert!(
        run.failed == 0 && run.elapsed < secs(60),
        "{:?}",
        run.elapsed
    );

    sleep(secs(300)).await;
    assert_eq!(
        workload::workers(&client, URL, 500, 500).await.elapsed,
        ms(10)
    );
}

#[tokio::test(start_paused = true)]
async fn a_key_is_recognised_in_the_query_and_under_a_changing_signature() {
    let in_query =
        |key: &str, nonce: u32| Request::get(format!("{URL}?page={nonce}&api_key={key}"));
    let signed = |key: &str, nonce: u32| {
        Request::get(URL).header(
            "authorization",
            format!("AWS4-HMAC-SHA256 Credential={key}, Signature={nonce}"),
        )
    };
    for request in [in_query, signed] {
        let client = ResilienceLayer::new().layer(refusing(0, "3600"));
        let call = |key, nonce| {
            client
                .clone()
                .oneshot(request(key, nonce).body(String::new()).unwrap())
        };
        assert_eq!(call("first", 1).await.unwrap().status(), 429);
        assert_eq!(
            call("first", 2).await.unwrap_err().kind(),
            ErrorKind::RateLimited
        );
        assert_eq!(call("second", 3).await.unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_few_brief_pauses_cost_a_lone_caller_little() {
    for refusals in 1..=3 {
        let mut replies = vec![Reply::status(429).header("retry-after-ms", "5"); refusals];
        replies.push(Reply::ok());
        let upstream = Upstream::new(replies.into_iter().map(|reply| reply.delay(ms(10))));
        let start = Instant::now();
        let run = workload::workers(&ResilienceLayer::new().layer(upstream), URL, 1, 20).await;
        assert_eq!(run.failed, 0);
        assert!(
            start.elapsed() < secs(1),
            "{refusals}: {:?}",
            start.elapsed()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_in_the_query_has_its_own_quota_in_any_letter_case() {
    for name in ["api_key", "apiKey", "API_KEY", "accessToken"] {
        let client = ResilienceLayer::new().layer(refusing(0, "3600"));
        let ask = |key| client.clone().oneshot(get(format!("{URL}?{name}={key}")));
        assert_eq!(ask("a").await.unwrap().status(), 429);
        assert_eq!(ask("b").await.expect(name).status(), 200);
    }
}
