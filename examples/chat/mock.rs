//! A provider on a bad day.

use std::time::Duration;

use serde_json::{Value, json};
use tower_steady::testing::{Reply, Upstream};

const ANSWER: &str = "So that clients which failed together do not all come back together.";

/// The plain request is throttled and meets an overload. The stream is accepted, and then fails.
pub fn upstream() -> Upstream {
    let overloaded = json!({ "error": { "type": "server_error", "message": "Overloaded" } });
    let words = ANSWER.split_inclusive(' ').fold(stream(), |reply, word| {
        reply
            .pause(Duration::from_millis(60))
            .body(delta(json!({ "content": word })))
    });
    Upstream::new([
        Reply::status(429).header("retry-after", "1"),
        Reply::status(529).body(overloaded.to_string()),
        Reply::ok().body(json!({ "choices": [{ "message": { "content": ANSWER } }] }).to_string()),
        stream().body(event(overloaded)),
        words.body(event("[DONE]")),
    ])
}

fn stream() -> Reply {
    Reply::ok()
        .header("content-type", "text/event-stream")
        .body(delta(json!({ "role": "assistant" })))
}

fn delta(delta: Value) -> String {
    event(json!({ "choices": [{ "index": 0, "delta": delta }] }))
}

fn event(data: impl std::fmt::Display) -> String {
    format!("data: {data}\n\n")
}
