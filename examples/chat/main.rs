//! Asks an OpenAI-compatible API one question, plainly and then as a stream.
//!
//! ```text
//! cargo run --example chat
//! LLM_BASE_URL=https://api.openai.com/v1 LLM_MODEL=gpt-4o-mini LLM_API_KEY=... \
//!     cargo run --example chat -- "Why is the sky blue?"
//! ```
//!
//! With no URL it talks to an embedded mock that fails in the ways that real providers do.

mod mock;
mod settings;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde_json::{Value, json};
use sse_core::{SseDecoder, SseEvent};
use tower::{Layer, ServiceExt};
use tower_steady::telemetry::EventKind;
use tower_steady::{BoxError, ConnectTimeoutLayer, ResilienceLayer, ResponseBody};

use crate::settings::Settings;

type Answer = Response<ResponseBody<Incoming>>;

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = run().await else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn run() -> Result<(), BoxError> {
    let server;
    let settings = match Settings::from_environment()? {
        Some(settings) => settings,
        None => {
            eprintln!("LLM_BASE_URL is not set, so this uses an embedded mock.");
            server = mock::upstream().serve().await?;
            Settings::new(&server.url("/v1"), "mock", "mock")?
        }
    };
    let words: Vec<String> = std::env::args().skip(1).collect();
    let question = if words.is_empty() {
        "Why retry with jitter?".into()
    } else {
        words.join(" ")
    };

    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds quickly"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let connector = HttpsConnectorBuilder::new()
        .with_provider_and_webpki_roots(provider)?
        .https_or_http()
        .enable_all_versions()
        .build();
    let connector = ConnectTimeoutLayer::new(Duration::from_secs(5)).layer(connector);
    let client = ResilienceLayer::llm()
        .on_event(|event| {
            if let EventKind::Retry { cause, delay, .. } = event.kind() {
                eprintln!("  (attempt failed: {cause}; retrying in {delay:.1?})");
            }
        })
        .layer(Client::builder(TokioExecutor::new()).build(connector));

    let ask = async |stream: bool| -> Result<Answer, BoxError> {
        let messages = json!([{ "role": "user", "content": question }]);
        let request = Request::post(&settings.endpoint)
            .header(AUTHORIZATION, &settings.authorization)
            .header(CONTENT_TYPE, "application/json")
            .body(
                json!({ "model": settings.model, "messages": messages, "stream": stream })
                    .to_string(),
            )?;
        accepted(client.clone().oneshot(request).await?).await
    };

    println!("Plain:");
    let answer: Value = serde_json::from_slice(&ask(false).await?.collect().await?.to_bytes())?;
    println!(
        "{}",
        answer["choices"][0]["message"]["content"]
            .as_str()
            .ok_or("the answer has no message")?
    );

    println!("\nStreaming:");
    print_stream(ask(true).await?).await
}

/// A refusal that the stack could not cure comes back with its body, which says why.
async fn accepted(answer: Answer) -> Result<Answer, BoxError> {
    let status = answer.status();
    if status.is_success() {
        return Ok(answer);
    }
    let body = answer.collect().await?.to_bytes();
    Err(format!(
        "the API answered {status}: {}",
        String::from_utf8_lossy(&body).trim()
    )
    .into())
}

async fn print_stream(mut answer: Answer) -> Result<(), BoxError> {
    let mut decoder = SseDecoder::new();
    while let Some(frame) = answer.frame().await {
        let Ok(mut bytes) = frame?.into_data() else {
            continue;
        };
        while let Some(event) = decoder.next(&mut bytes) {
            let SseEvent::Message(event) = event? else {
                continue;
            };
            if event.data == "[DONE]" {
                println!();
                return Ok(());
            }
            let chunk: Value = serde_json::from_str(&event.data)?;
            if chunk["error"].is_object() {
                return Err(format!("the stream failed: {}", chunk["error"]).into());
            }
            print!(
                "{}",
                chunk["choices"][0]["delta"]["content"]
                    .as_str()
                    .unwrap_or_default()
            );
            std::io::stdout().flush()?;
        }
    }
    Err("the stream ended before the answer did".into())
}
