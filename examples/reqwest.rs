//! reqwest with the stack as middleware, against an embedded server that fails and throttles.
//!
//! ```text
//! cargo run --example reqwest --features reqwest
//! ```

use std::time::Duration;

use reqwest_middleware::ClientBuilder;
use serde_json::{Value, json};
use tower_steady::testing::{Reply, Upstream};
use tower_steady::{BoxError, Error, ReportExt, ResilienceLayer};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // reqwest is built here without a TLS provider of its own.
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds quickly"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let server = Upstream::new([
        Reply::status(503),
        Reply::ok().body(r#"["tea"]"#),
        Reply::status(429).header("retry-after", "1"),
        Reply::status(201),
        Reply::hang().processed(true),
    ]);
    let server = server.serve().await?;

    let client = ClientBuilder::new(reqwest::Client::builder().no_proxy().build()?)
        .with(ResilienceLayer::new())
        .build();

    // A GET can always be repeated.
    let response = client.get(server.url("/menu")).send().await?;
    let attempts = response.report().attempts();
    let menu: Value = response.json().await?;
    println!("menu: {menu} after {attempts} attempts");

    // So can a POST that the server turned away.
    let order = || {
        client
            .post(server.url("/orders"))
            .json(&json!({"item": "tea"}))
    };
    let response = order().send().await?;
    let attempts = response.report().attempts();
    println!(
        "first order: {} after {attempts} attempts",
        response.status()
    );

    // A POST that may have been processed is left to the caller.
    if let Err(error) = order().timeout(Duration::from_millis(500)).send().await {
        let cause = Error::find(&error).ok_or("the error came from elsewhere")?;
        println!("second order: {cause}");
        println!("  timed out: {}", error.is_timeout());
        println!(
            "  may have been placed: {}",
            cause.may_have_been_processed()
        );
    }
    Ok(())
}
