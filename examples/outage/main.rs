//! A bare hyper client, one with a naive retry loop and a protected one live through the same
//! outages: first with calls that arrive steadily, as a server's do, and then in a batch.
//!
//! ```text
//! cargo run --example outage
//! ```

mod batch;
mod naive;
mod scoreboard;
mod upstream;

use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_util::{client::legacy, rt::TokioExecutor};
use tokio::{task::JoinSet, time::interval_at};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_steady::{BoxError, ResilienceLayer};

use scoreboard::{NAMES, Score};
use upstream::{Clock, Host};

const CALLS_PER_SECOND: u32 = 40;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    steady_calls().await?;
    batch_of_jobs().await
}

async fn steady_calls() -> Result<(), BoxError> {
    let clock = Clock::start();
    let scores = NAMES.map(|_| Score::new(clock));
    let [bare, naive, protected] =
        (scores.each_ref()).map(|score| hyper().map_request(score.count_requests()));

    // The only differences between the three clients.
    let naive = service_fn(move |request| naive::send(naive.clone(), request));
    let resilience = ResilienceLayer::new().deadline(Duration::from_secs(5));
    let protected = resilience.layer(protected);

    println!(
        "Three clients each make {CALLS_PER_SECOND} calls a second to an upstream that has a bad day.\n"
    );
    tokio::try_join!(
        live_through_the_day(bare, &scores[0], clock),
        live_through_the_day(naive, &scores[1], clock),
        live_through_the_day(protected, &scores[2], clock),
        scoreboard::print_timeline(clock, &scores, resilience.circuits()),
    )?;
    scoreboard::print_comparison(&scores, resilience.stats());
    Ok(())
}

async fn batch_of_jobs() -> Result<(), BoxError> {
    println!(
        "\nNow each gives {} jobs to {} workers, and the upstream goes down for {:?}.\n",
        batch::JOBS,
        batch::WORKERS,
        batch::OUTAGE
    );
    let naive = hyper();
    let (bare, naive, protected) = tokio::try_join!(
        batch::run(hyper()),
        batch::run(service_fn(move |request| naive::send(
            naive.clone(),
            request
        ))),
        batch::run(ResilienceLayer::new().layer(hyper())),
    )?;
    println!("{:10} | {}", "", batch::COLUMNS);
    for (name, cells) in NAMES.into_iter().zip([bare, naive, protected]) {
        println!("{name:10} | {cells}");
    }
    Ok(())
}

fn hyper() -> legacy::Client<legacy::connect::HttpConnector, String> {
    legacy::Client::builder(TokioExecutor::new()).build_http()
}

/// Starts calls at a steady rate, whatever the answers, and waits for the last one.
async fn live_through_the_day(
    client: impl Client,
    score: &Score,
    clock: Clock,
) -> Result<(), BoxError> {
    // Each client gets its own copy of the upstream, so that none suffers from another's load.
    let host = Host::start(clock).await?;
    let url = host.url();
    let calls = async {
        let mut ticks = interval_at(clock.second(0), Duration::from_secs(1) / CALLS_PER_SECOND);
        let mut calls = JoinSet::new();
        for _ in 0..upstream::SECONDS * CALLS_PER_SECOND {
            let started = ticks.tick().await;
            let (call, score) = (client.get(url.clone()), score.clone());
            calls.spawn(async move { score.record(started, call.await) });
        }
        calls.join_all().await;
    };
    tokio::join!(host.run(), calls).0.map(drop)
}

trait Client {
    /// Whether the call ended in a success whose body could be read.
    fn get(&self, url: String) -> impl Future<Output = bool> + Send + 'static;
}

impl<S, B> Client for S
where
    S: Service<Request<String>, Response = Response<B>, Error: Send, Future: Send>,
    S: Clone + Send + 'static,
    B: http_body::Body<Data: Send> + Send + 'static,
{
    fn get(&self, url: String) -> impl Future<Output = bool> + Send + 'static {
        let request = Request::get(url).body(String::new()).expect("a valid URL");
        let answer = self.clone().oneshot(request);
        async {
            match answer.await {
                Ok(response) => response.status().is_success() && response.collect().await.is_ok(),
                Err(_) => false,
            }
        }
    }
}
