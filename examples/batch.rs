//! Sends 1,000 prompts, 50 at a time, to an embedded API whose quota the client is not told.
//!
//! ```text
//! cargo run --example batch
//! ```

use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::Request;
use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tokio::time::Instant;
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{BoxError, ResilienceLayer};

const PROMPTS: usize = 1000;
const AT_ONCE: usize = 50;
/// Only the server knows this.
const QUOTA_PER_SECOND: usize = 80;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let server = api_with_a_quota().serve().await?;
    let client = ResilienceLayer::llm().layer(Client::builder(TokioExecutor::new()).build_http());
    let ask = async |number: usize| -> Result<bool, BoxError> {
        let messages =
            json!([{ "role": "user", "content": format!("Summarize ticket {number}.") }]);
        let request = Request::post(server.url("/v1/chat/completions"))
            .body(json!({ "model": "mock", "messages": messages }).to_string())?;
        let response = client.clone().oneshot(request).await?;
        let answered = response.status().is_success();
        response.collect().await?;
        Ok(answered)
    };

    println!("Sending {PROMPTS} prompts against a quota that only answers with a bare 429.");
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len}  {elapsed}  {msg}")?;
    let progress = ProgressBar::new(PROMPTS as u64).with_style(style);
    let refused = || server.request_count() - server.processed_count();
    let (started, mut answered) = (Instant::now(), 0);
    let mut outcomes = stream::iter(0..PROMPTS).map(ask).buffer_unordered(AT_ONCE);
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Ok(success) => answered += usize::from(success),
            Err(error) => progress.suspend(|| eprintln!("{error}")),
        }
        progress.set_message(format!("{} refused", refused()));
        progress.inc(1);
    }
    progress.finish();

    let seconds = started.elapsed().as_secs_f64();
    println!("Answered: {answered} of {PROMPTS} in {seconds:.1} s");
    println!(
        "Rate:     {:.0} a second, against a quota of {QUOTA_PER_SECOND}",
        answered as f64 / seconds
    );
    println!(
        "Refused:  {} of {} requests",
        refused(),
        server.request_count()
    );
    Ok(())
}

/// Accepts a fixed number of requests in each second.
fn api_with_a_quota() -> Upstream {
    let (opened, mut second, mut used) = (Instant::now(), 0, 0);
    let answer =
        json!({ "choices": [{ "message": { "content": "The printer is on fire." } }] }).to_string();
    Upstream::from_fn(move |request| {
        let now = (request.at - opened).as_secs();
        used = if now == second { used + 1 } else { 1 };
        second = now;
        if used > QUOTA_PER_SECOND {
            Reply::status(429)
        } else {
            Reply::ok()
                .delay(Duration::from_millis(50))
                .body(answer.clone())
        }
    })
    .counts_only()
}
