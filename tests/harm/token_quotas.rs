//! The quotas of LLM providers are used to the full.

use tower::Layer;
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{Cost, Rate, RateLimitLayer, ResilienceLayer};

use crate::support::{URL, ms, post, secs};
use crate::workload::{Bucket, Client};

/// OpenAI's headers for a quota of `limit` a minute. It also refuses request number `stray`.
fn provider(unit: &'static str, limit: f64, cost: f64, stray: Option<usize>) -> Upstream {
    let (mut bucket, mut seen) = (Bucket::new(limit, limit / 60.0), 0);
    Upstream::from_fn(move |_| {
        seen += 1;
        let is_stray = stray == Some(seen);
        let reply = match if is_stray {
            Err(0.06)
        } else {
            bucket.take(cost)
        } {
            Ok(()) => Reply::ok().delay(ms(500)),
            Err(wait) => Reply::status(429)
                .header("retry-after-ms", (wait * 1000.0).ceil().to_string())
                .delay(ms(20)),
        };
        let left = if is_stray { 0 } else { bucket.level as u64 };
        let reset = format!("{:.3}s", bucket.seconds_until_full());
        reply
            .header(format!("x-ratelimit-limit-{unit}"), limit.to_string())
            .header(format!("x-ratelimit-remaining-{unit}"), left.to_string())
            .header(format!("x-ratelimit-reset-{unit}"), reset)
    })
}

#[tokio::test(start_paused = true)]
async fn one_brief_refusal_does_not_silence_a_quota_that_refills_steadily() {
    let upstream = provider("requests", 1000.0, 1.0, Some(1300));
    let client = Client::new(ResilienceLayer::llm().layer(upstream));
    let run = client.batch(64, 2000, |_| post(URL, "{}")).await;
    assert_eq!(run.lost(), 0);
    assert!(run.elapsed < secs(66), "{:?}", run.elapsed);
}

#[tokio::test(start_paused = true)]
async fn a_quota_of_tokens_is_followed_with_few_refusals() {
    for workers in [16, 64, 256] {
        let upstream = provider("tokens", 500_000.0, 500.0, None);
        let client = Client::new(ResilienceLayer::llm().layer(upstream.clone()));
        let run = client.batch(workers, 3000, |_| post(URL, "{}")).await;
        let (lost, sent, took) = (run.lost(), upstream.request_count(), run.elapsed);
        assert!(
            lost == 0 && sent <= 3333 && took < secs(135),
            "{workers} workers: {lost} lost, {sent} sent, {took:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn estimates_that_prove_high_do_not_waste_the_rate() {
    let limit = RateLimitLayer::adaptive().and(Rate::per_minute(60_000).of("tokens"));
    let upstream = Upstream::new([Reply::ok().delay(secs(2))]);
    let layer = ResilienceLayer::llm().rate_limit(limit);
    let client = Client::new(layer.layer(upstream.clone()));
    let work = async |_| {
        loop {
            let (cost, mut request) = (Cost::of("tokens", 1000), post(URL, "{}"));
            request.extensions_mut().insert(cost.clone());
            assert_eq!(client.send(request).await, Ok(200));
            cost.correct("tokens", 100);
        }
    };
    let workers = futures_util::future::join_all((0..64).map(work));
    _ = tokio::time::timeout(secs(30), workers).await;
    // The rate pays for 300, and nothing is known of the estimates for the first 2 s.
    let sent = upstream.request_count();
    assert!((260..=310).contains(&sent), "{sent}");
}
