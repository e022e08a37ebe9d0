//! A bare hyper client and a protected one live through the same outage.
//!
//! ```text
//! cargo run --example outage
//! ```

mod scoreboard;
mod upstream;

use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::{
    task::JoinSet,
    time::{Instant, interval_at},
};
use tower::{Service, ServiceBuilder, ServiceExt};
use tower_steady::{BoxError, ResilienceLayer};

use scoreboard::Score;
use upstream::{Clock, Host};

const CALLS_PER_SECOND: u32 = 40;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let clock = Clock::start();
    let (bare_score, protected_score) = (Score::new(clock), Score::new(clock));
    let hyper = Client::builder(TokioExecutor::new()).build_http();

    let bare = ServiceBuilder::new()
        .map_request(bare_score.count_requests())
        .service(hyper.clone());

    // The one difference between the two clients.
    let resilience = ResilienceLayer::new().deadline(Duration::from_secs(5));
    let protected = ServiceBuilder::new()
        .layer(resilience.clone())
        .map_request(protected_score.count_requests())
        .service(hyper);

    // Each gets its own copy of the upstream, so that neither suffers from the other's load.
    let (bare_host, protected_host) = (Host::start(clock).await?, Host::start(clock).await?);
    println!(
        "Two clients each make {CALLS_PER_SECOND} calls a second to an upstream that has a bad day.\n"
    );
    tokio::try_join!(
        drive(bare, bare_host.url(), &bare_score, clock),
        drive(protected, protected_host.url(), &protected_score, clock),
        bare_host.run(),
        protected_host.run(),
        scoreboard::print_timeline(clock, &bare_score, &protected_score, resilience.circuits()),
    )?;
    scoreboard::print_comparison(&bare_score, &protected_score, resilience.stats());
    Ok(())
}

/// Starts calls at a steady rate, whatever the answers, and waits for the last one.
async fn drive<S, B>(client: S, url: String, score: &Score, clock: Clock) -> Result<(), BoxError>
where
    S: Service<Request<String>, Response = Response<B>, Error: Send, Future: Send>
        + Clone
        + Send
        + 'static,
    B: http_body::Body<Data: Send> + Send,
{
    let mut ticks = interval_at(clock.second(0), Duration::from_secs(1) / CALLS_PER_SECOND);
    let mut calls = JoinSet::new();
    for _ in 0..upstream::SECONDS * CALLS_PER_SECOND {
        let started: Instant = ticks.tick().await;
        let answer = client
            .clone()
            .oneshot(Request::get(&url).body(String::new())?);
        let score = score.clone();
        calls.spawn(async move {
            let succeeded = match answer.await {
                Ok(response) => response.status().is_success() && response.collect().await.is_ok(),
                Err(_) => false,
            };
            score.record(started, succeeded);
        });
    }
    calls.join_all().await;
    Ok(())
}
