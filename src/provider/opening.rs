//! How an LLM API's 200 begins: with content, or with an error in its place.

use http::HeaderMap;
use memchr::memmem;
use serde_json::Value;
use sse_core::{MessageEvent, SseDecoder, SseEvent};

use super::errors::{IN_A_200, RULES};
use super::json;
use crate::classify::{Verdict, by_status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opening {
    /// Nothing so far that the caller could miss.
    Preamble,
    /// Content, or something that we do not know, which the caller must get without delay.
    Content,
    Failed(Verdict),
}

impl Opening {
    /// For a body of JSON. OpenRouter sends its head and then spaces while it waits for a model.
    ///
    /// Only an `error` that is the first field counts, since a job or a stored response can have
    /// one among its other fields.
    pub(crate) fn of_document(body: &[u8], whole: bool) -> Self {
        const START: &[u8] = br#"{"error""#;
        let bytes = body.iter().filter(|byte| !byte.is_ascii_whitespace());
        let bytes = bytes.skip_while(|byte| **byte == b'[');
        if bytes
            .clone()
            .zip(START)
            .any(|(byte, wanted)| byte != wanted)
        {
            Self::Content
        } else if !whole || bytes.count() < START.len() {
            Self::Preamble
        } else if json::values(body, "error.message").next().is_some() {
            Self::Failed(failure(body))
        } else {
            Self::Content
        }
    }

    /// For server-sent events. The first `checked` bytes are known to be preamble.
    pub(crate) fn of_stream(stream: &[u8], checked: usize, whole: bool) -> Self {
        if stream.trim_ascii_start().starts_with(b"{") {
            return Self::of_document(stream, whole);
        }
        let blank_line = [&b"\n\n"[..], b"\n\r\n"]
            .iter()
            .find_map(|blank_line| memmem::rfind(&stream[..checked], blank_line));
        let unchecked = &stream[blank_line.unwrap_or(0)..];
        // A decoder would skip text that is compressed or is no event stream, as if nothing had come.
        if let Some(start) = foreign_line(unchecked) {
            return match Self::of_events(&unchecked[..start]) {
                Self::Preamble => Self::Content,
                decided => decided,
            };
        }
        // Some servers leave out the blank line after their last event.
        if whole && matches!(unchecked.trim_ascii_end(), [.., b'}' | b']']) {
            return Self::of_events(&[unchecked, b"\n\n"].concat());
        }
        Self::of_events(unchecked)
    }

    /// The first event that is not preamble decides.
    fn of_events(mut stream: &[u8]) -> Self {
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
            return Self::Failed(failure(event.data.as_bytes()));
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

/// Where the first line starts that is neither a comment nor a field of an event.
fn foreign_line(stream: &[u8]) -> Option<usize> {
    const STARTS: [&str; 6] = ["data", "event", "id", "retry", ":", "\u{feff}"];
    let mut start = 0;
    for line in stream.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
        // The last line may have only begun.
        let text = line.trim_ascii_start();
        let agrees = |known: &str| text.iter().zip(known.bytes()).all(|(a, b)| *a == b);
        if !STARTS.into_iter().any(agrees) {
            return Some(start);
        }
        start += line.len();
    }
    None
}

/// What an error in a 200 means. Gateways put an HTTP status in its code.
fn failure(error: &[u8]) -> Verdict {
    let by_rule = |status| {
        let rule = RULES
            .iter()
            .find(|rule| rule.fits(status, &HeaderMap::new(), error))?;
        Some(rule.verdict)
    };
    let status = ["error.code", "response.error.code", "code"]
        .into_iter()
        .flat_map(|path| json::values(error, path))
        .find_map(|code| str::from_utf8(code).ok()?.parse().ok())
        .filter(|status| (400..600).contains(status));
    let verdict = by_rule(IN_A_200)
        .or_else(|| status.map(|status| by_rule(status).unwrap_or(by_status(status))))
        .unwrap_or(Verdict::permanent());
    match verdict.refuses_credential() {
        true => verdict,
        // The 200 says that the work had begun.
        false => (verdict.with_processed(true)).with_delay(super::delay_in_body(error)),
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
