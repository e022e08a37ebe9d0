//! An agent's steps call a search tool and a billing tool, each step under one deadline.
//!
//! ```text
//! cargo run --example agent
//! ```
//!
//! Search is down. Every step still ends in time and is billed once, and when search's circuit has
//! opened the steps stop waiting for it.

use std::time::Duration;

use http::Request;
use http::request::Builder;
use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::time::Instant;
use tower::{Layer, ServiceExt};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{BoxError, Deadline, ResilienceLayer};

const STEPS: usize = 8;
const TIME_PER_STEP: Duration = Duration::from_millis(1500);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let search = Upstream::new([Reply::hang()]).serve().await?;
    let billing = Upstream::new([Reply::ok().body("charged 2 cents")])
        .serve()
        .await?;

    // One client serves every tool. Each host has its own circuit, retry budget and quota.
    let client = ResilienceLayer::new()
        .attempt_timeout(Duration::from_millis(200))
        .for_dependency(&billing.url("/"), ResilienceLayer::new().idempotency_keys())
        .layer(Client::builder(TokioExecutor::new()).build_http());

    let call_tool = async |request: Builder, deadline: Deadline| {
        let answer = async {
            let response = client
                .clone()
                .oneshot(request.extension(deadline).body(String::new())?)
                .await?;
            let (status, body) = (response.status(), response.collect().await?.to_bytes());
            Ok::<_, BoxError>(format!("{status}, {}", String::from_utf8_lossy(&body)))
        };
        // The model is told of a failure, so that it can carry on without the tool.
        answer
            .await
            .unwrap_or_else(|error| format!("unavailable: {error}"))
    };

    for step in 1..=STEPS {
        let (started, deadline) = (Instant::now(), Deadline::after(TIME_PER_STEP));
        let (found, billed) = tokio::join!(
            call_tool(
                Request::get(search.url("/search?q=refund+policy")),
                deadline
            ),
            call_tool(Request::post(billing.url("/charges")), deadline),
        );
        println!("Step {step} took {} ms", started.elapsed().as_millis());
        println!("  search:  {found}\n  billing: {billed}");
    }
    println!(
        "\n{STEPS} steps: {} charges, {} requests to search.",
        billing.processed_count(),
        search.request_count()
    );
    Ok(())
}
