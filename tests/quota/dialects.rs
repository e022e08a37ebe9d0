//! The event streams of the providers' APIs.

use tower_steady::testing::Reply;

pub struct Dialect {
    pub preamble: &'static str,
    pub content: &'static str,
    pub overload: &'static str,
}

pub const ANTHROPIC: Dialect = Dialect {
    preamble: r#"event: message_start
data: {"type":"message_start","message":{"id":"msg_1","role":"assistant","content":[],"usage":{"input_tokens":9}}}

event: content_block_start
data: {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}

event: ping
data: {"type": "ping"}

"#,
    content: r#"event: content_block_delta
data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"héllo"}}

"#,
    overload: r#"event: error
data: {"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}

"#,
};

pub const CHAT: Dialect = Dialect {
    preamble: r#": processing

data: {"id":"","choices":[],"prompt_filter_results":[{"prompt_index":0}]}

data: {"id":"c1","choices":[{"index":0,"delta":{"role":"assistant","content":"","refusal":null},"finish_reason":null}]}

"#,
    content: r#"data: {"id":"c1","choices":[{"index":0,"delta":{"content":"héllo"},"finish_reason":null}]}

"#,
    overload: r#"data: {"error":{"message":"The server had an error.","type":"server_error","code":null}}

"#,
};

const RESPONSES: Dialect = Dialect {
    preamble: r#"event: response.created
data: {"type":"response.created","response":{"status":"in_progress","error":null}}

event: response.output_item.added
data: {"type":"response.output_item.added","item":{"type":"message","content":[]}}

event: response.content_part.added
data: {"type":"response.content_part.added","part":{"type":"output_text","text":"","annotations":[]}}

"#,
    content: r#"event: response.output_text.delta
data: {"type":"response.output_text.delta","delta":"héllo"}

"#,
    overload: r#"event: response.failed
data: {"type":"response.failed","response":{"status":"failed","error":{"code":"server_is_overloaded"}}}

"#,
};

pub const DIALECTS: [Dialect; 3] = [ANTHROPIC, CHAT, RESPONSES];

pub fn stream(events: &str) -> Reply {
    in_chunks_of(usize::MAX, events)
}

pub fn in_chunks_of(size: usize, events: &str) -> Reply {
    let head = Reply::ok().header("content-type", "text/event-stream; charset=utf-8");
    events
        .as_bytes()
        .chunks(size)
        .fold(head, |reply, chunk| reply.body(chunk.to_vec()))
}
