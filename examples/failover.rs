//! Fails over between two LLM providers during an outage, and comes back.
//!
//! Run with `cargo run --example failover`. Both providers are mocks on loopback.

use std::time::Duration;

use http::Request;
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{
    Body, BoxError, CircuitBreakerLayer, Failover, FallbackLayer, ReportExt, ResilienceLayer,
};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let healthy = || [Reply::ok().body("primary")];
    let (primary, backup) = (
        Upstream::new(healthy()),
        Upstream::new([Reply::ok().body("backup")]),
    );
    let (primary_server, backup_server) = (primary.serve().await?, backup.serve().await?);
    let http = Client::builder(TokioExecutor::new()).build_http();

    // The backup has its own stack, its own key and its own name for the model.
    let to_backup = Failover::to(ResilienceLayer::llm().layer(http.clone()))
        .origin(&backup_server.url(""))
        .header("authorization", "Bearer backup-key")
        .rewrite_body(|body| {
            if let Ok(mut prompt) = serde_json::from_slice::<Value>(body) {
                prompt["model"] = "backup-model".into();
                *body = prompt.to_string().into();
            }
        });
    let layer = ResilienceLayer::llm()
        .circuit_breaker(CircuitBreakerLayer::new().consecutive_failures(3))
        .fallback(FallbackLayer::new().fail_over(to_backup));
    let client = layer.layer(http);

    let start = Instant::now();
    println!(" time  answered by  attempts  primary's circuit");
    for turn in 0..16 {
        if turn == 3 {
            println!("       -- the primary is overloaded --");
            primary.set_script([529]);
        } else if turn == 9 {
            println!("       -- the primary recovers --");
            primary.set_script(healthy());
        }
        let prompt =
            json!({"model": "primary-model", "messages": [{"role": "user", "content": "Hi"}]});
        let request = Request::post(primary_server.url("/v1/chat/completions"))
            .header("authorization", "Bearer primary-key")
            .header("content-type", "application/json")
            .body(Body::from(prompt.to_string()))?;
        let response = client.clone().oneshot(request).await?;
        let attempts = response.report().attempts();
        let answer = response.into_body().collect().await?.to_bytes();
        let (time, circuit) = (start.elapsed().as_secs_f64(), layer.circuits().state());
        println!(
            "{time:4.1}s  {:11}  {attempts:8}  {circuit}",
            String::from_utf8_lossy(&answer)
        );
        sleep(Duration::from_millis(300)).await;
    }

    if let Some(request) = backup.requests().last() {
        let key = request.header("authorization").unwrap_or_default();
        println!(
            "\nThe backup received `{key}` and {}",
            String::from_utf8_lossy(&request.body)
        );
    }
    Ok(())
}
