//! How a stream of server-sent events begins: with content, or with an error in its place.

use serde_json::Value;
use sse_core::{MessageEvent, SseDecoder, SseEvent};

use super::failure::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Opening {
    /// Nothing so far that the caller could miss.
    Preamble,
    /// Content, or an event that we do not know, which the caller must get without delay.
    Content,
    Failed(Failure),
}

impl Opening {
    /// The first event in `stream` that is not preamble decides.
    pub(super) fn of(mut stream: &[u8]) -> Self {
        let mut decoder = SseDecoder::new();
        let events = std::iter::from_fn(|| decoder.next(&mut stream));
        let mut openings = events.map(|event| match event {
            Ok(SseEvent::Message(message)) => Self::of_event(&message),
            Ok(SseEvent::Retry(_)) => Self::Preamble,
            Err(_) => Self::Content,
        });
        openings
            .find(|opening| *opening != Self::Preamble)
            .unwrap_or(Self::Preamble)
    }

    fn of_event(event: &MessageEvent) -> Self {
        let data: Value = serde_json::from_str(&event.data).unwrap_or_default();
        let kind = data["type"].as_str().unwrap_or(&event.event);
        if matches!(kind, "error" | "response.failed")
            || event.event == "error"
            || data["error"].is_object()
        {
            return Self::Failed(Failure::of(&data));
        }
        let is_preamble = match kind {
            "ping" | "keepalive" | "message_start" => true,
            "response.created" | "response.queued" | "response.in_progress" => true,
            // A block that starts a tool call is content: the server may be running the tool.
            "content_block_start" => is_blank(&data["content_block"], &["type"]),
            "response.output_item.added" => {
                matches!(data["item"]["type"].as_str(), Some("message" | "reasoning"))
            }
            "response.content_part.added" => is_blank(&data["part"], &["type"]),
            _ => data["choices"]
                .as_array()
                .is_some_and(|choices| choices.iter().all(is_blank_choice)),
        };
        if is_preamble {
            Self::Preamble
        } else {
            Self::Content
        }
    }
}

/// A chat stream opens with a chunk that only names the role.
fn is_blank_choice(choice: &Value) -> bool {
    is_blank(choice, &["index", "content_filter_results", "delta"])
        && is_blank(&choice["delta"], &["role"])
}

/// Whether `value` holds nothing but the `labels`.
fn is_blank(value: &Value, labels: &[&str]) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields
            .iter()
            .all(|(name, field)| labels.contains(&name.as_str()) || is_blank(field, &[])),
        Value::Bool(_) | Value::Number(_) => false,
    }
}
