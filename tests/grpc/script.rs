//! gRPC answers for the scripted server, and the layers and requests that the tests share.

use std::time::Duration;

use prost::Message;
use tonic::{Code, Request, Status, Streaming};
use tower_steady::testing::{Received, Reply};
use tower_steady::{Backoff, CircuitBreakerLayer, ResilienceLayer, RetryLayer};

use crate::shop::{Item, item};
use crate::support::{ms, secs};

/// The preset with short waits. No method is declared repeatable.
pub fn preset() -> ResilienceLayer {
    ResilienceLayer::new().retry(RetryLayer::new().backoff(Backoff::constant(ms(1))))
}

pub fn repeatable() -> ResilienceLayer {
    preset().idempotent("shop.Shop")
}

/// Opens for good after `failures` in a row.
pub fn breaker(failures: u32) -> CircuitBreakerLayer {
    CircuitBreakerLayer::new()
        .consecutive_failures(failures)
        .open_for(secs(3600))
}

pub fn within<T>(limit: Duration, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.set_timeout(limit);
    request
}

/// A message as it goes on the wire.
pub fn framed(item: &Item) -> Vec<u8> {
    let length = u32::try_from(item.encoded_len()).unwrap();
    [&[0][..], &length.to_be_bytes(), &item.encode_to_vec()].concat()
}

/// Response headers and these messages, with no status yet.
pub fn sends(names: &[&str]) -> Reply {
    let head = Reply::ok().header("content-type", "application/grpc");
    names
        .iter()
        .fold(head, |reply, name| reply.body(framed(&item(name))))
}

/// Response headers, these messages, and the status in real trailers.
pub fn ends(names: &[&str], code: Code) -> Reply {
    sends(names).trailer("grpc-status", i32::from(code).to_string())
}

pub fn answers(name: &str) -> Reply {
    ends(&[name], Code::Ok)
}

/// A trailers-only failure.
pub fn fails(code: Code) -> Reply {
    sends(&[])
        .header("grpc-status", i32::from(code).to_string())
        .header("grpc-message", "said%20the%20server")
        .processed(false)
}

pub fn pushes_back(code: Code, millis: &str) -> Reply {
    fails(code).header("grpc-retry-pushback-ms", millis)
}

/// The `grpc-timeout` of a request, which must be well formed.
pub fn advertised(request: &Received) -> Duration {
    let text = request.header("grpc-timeout").unwrap();
    let (digits, unit) = text.split_at(text.len() - 1);
    assert!(digits.len() <= 8, "{text}");
    let unit = match unit {
        "n" => Duration::from_nanos(1),
        "u" => Duration::from_micros(1),
        "m" => ms(1),
        "S" => secs(1),
        _ => panic!("unexpected unit in {text}"),
    };
    unit * digits.parse().unwrap()
}

/// The names in a response stream, and the error that ended it, if any.
pub async fn drain(response: tonic::Response<Streaming<Item>>) -> (Vec<String>, Option<Status>) {
    let (mut stream, mut names) = (response.into_inner(), Vec::new());
    loop {
        match stream.message().await {
            Ok(Some(item)) => names.push(item.name),
            end => return (names, end.err()),
        }
    }
}
