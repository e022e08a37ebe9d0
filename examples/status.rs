//! Serves Prometheus metrics and a status page of all circuits, on loopback.
//!
//! ```text
//! cargo run --example status --features metrics [-- PORT [SECONDS]]
//! ```
//!
//! It keeps three made-up upstreams busy: one healthy, one flaky, and one that is down for ten
//! seconds of every twenty. It stops after SECONDS, ten minutes unless you say otherwise.

use std::net::Ipv4Addr;
use std::time::Duration;

use axum::response::Html;
use axum::{Router, routing::get};
use http::Request;
use http_body_util::BodyExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;
use tokio::time::{Instant, interval, sleep};
use tower::{Layer, ServiceExt};
use tower_steady::circuit_breaker::CircuitStatus;
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{BoxError, RateLimitLayer, ResilienceLayer};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let mut args = std::env::args().skip(1);
    let port = args.next().map_or(Ok(9464), |port| port.parse())?;
    let seconds = args.next().map_or(Ok(600), |seconds| seconds.parse())?;

    let prometheus = PrometheusBuilder::new()
        .set_buckets(&[0.01, 0.1, 1.0, 10.0])?
        .install_recorder()?;
    tower_steady::telemetry::describe_metrics();

    let layer = ResilienceLayer::new().rate_limit(RateLimitLayer::per_second(20));
    for (name, upstream) in upstreams() {
        // Clones share their circuits, so one handle sees all three.
        tokio::spawn(keep_calling(layer.clone().dependency(name), upstream));
    }

    let (circuits, scraped) = (layer.circuits(), prometheus.clone());
    let app = Router::new()
        .route("/", get(async move || page(&circuits.circuits())))
        .route("/metrics", get(async move || scraped.render()));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    let address = listener.local_addr()?;
    println!("circuits: http://{address}/\nmetrics:  http://{address}/metrics");

    let time_is_up = async move {
        for _ in 0..seconds {
            sleep(Duration::from_secs(1)).await;
            // Histogram samples pile up until a scrape or this folds them in.
            prometheus.run_upkeep();
        }
    };
    Ok(axum::serve(listener, app)
        .with_graceful_shutdown(time_is_up)
        .await?)
}

fn page(circuits: &[CircuitStatus]) -> Html<String> {
    let rows: String = circuits.iter().map(row).collect();
    Html(format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="refresh" content="1">
<title>Circuits</title>
<style>
  body {{ font: 16px system-ui, sans-serif; margin: 2rem }}
  th, td {{ padding: .3rem 1rem; text-align: right }}
  tr > :nth-child(-n + 2) {{ text-align: left }}
  .closed {{ color: #17692f }} .half-open {{ color: #8a5a00 }} .open {{ color: #b3261e }}
</style>
<h1>Circuits</h1>
<table>
<tr><th>Dependency<th>State<th>Calls<th>Successes<th>Failures<th>Refusals
{rows}</table>
<p><a href="/metrics">Prometheus metrics</a>
"#
    ))
}

fn row(circuit: &CircuitStatus) -> String {
    let (name, state, counts) = (
        circuit.dependency.to_string(),
        circuit.state,
        circuit.counts,
    );
    format!(
        "<tr><td>{}<td class=\"{state}\">{state}<td>{}<td>{}<td>{}<td>{}\n",
        // A name can come from a request, so it is not to be trusted as HTML.
        html_escape::encode_text(&name),
        counts.calls,
        counts.successes,
        counts.failures,
        counts.refusals,
    )
}

fn upstreams() -> [(&'static str, Upstream); 3] {
    let mut troubles = [200, 503, 200, 200, 200, 429, 200, 200].into_iter().cycle();
    let flaky = Upstream::from_fn(move |_| Reply::status(troubles.next().unwrap_or(200)));
    let started = Instant::now();
    let failing = Upstream::from_fn(move |_| match started.elapsed().as_secs() % 20 {
        2..12 => Reply::refuse(),
        _ => Reply::ok(),
    });
    [
        ("catalog", Upstream::new([200])),
        ("search <beta>", flaky),
        ("billing", failing),
    ]
}

async fn keep_calling(layer: ResilienceLayer, upstream: Upstream) {
    let client = layer.layer(upstream.counts_only());
    let mut ticks = interval(Duration::from_millis(200));
    loop {
        ticks.tick().await;
        let call = client.clone().oneshot(Request::new(String::new()));
        tokio::spawn(async { call.await?.into_body().collect().await.map(drop) });
    }
}
