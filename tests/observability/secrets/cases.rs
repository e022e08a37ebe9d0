//! Every way for a call to go wrong. Each case makes two calls at once.

use std::net::SocketAddr;

use tower::Layer;
use tower_steady::testing::Reply;
use tower_steady::{
    Backoff, CircuitBreakerLayer, ConcurrencyLimitLayer, Failover, FallbackLayer, HedgeLayer,
    RateLimitLayer, ResilienceLayer, RetryLayer,
};

use super::MARKER;
use super::clients::Client;
use crate::support::{http1_client, ms, secs};

/// What goes wrong, if the server's reply is not all of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    None,
    ClosedPort,
    NoTls,
    SilentHandshake,
    NeverReady,
    StalledUpload,
    BrokenUpload,
}

pub struct Case {
    /// Something that is said only if the call went wrong as meant.
    pub evidence: &'static str,
    pub trouble: Trouble,
    pub layer: ResilienceLayer,
    pub reply: Reply,
}

pub fn all(closed_port: SocketAddr, client: Client) -> Vec<Case> {
    let soon = ms(40);
    let layer = || {
        let retry = RetryLayer::new()
            .max_retries(1)
            .backoff(Backoff::constant(ms(1)));
        ResilienceLayer::new().idempotency_keys().retry(retry)
    };
    let hasty = || layer().attempt_timeout(soon);
    // The body is the start of a gRPC message, so that tonic too reads on.
    let answer = |status| {
        let content_type = if client == Client::Tonic && status == 200 {
            "application/grpc"
        } else {
            "text/plain"
        };
        let head = Reply::status(status)
            .header("content-type", content_type)
            .header("x-echo", MARKER);
        head.body(format!("\0\0\0\x01\0{MARKER}"))
    };
    let backup = Failover::to(layer().layer(http1_client()))
        .origin(&format!("http://{MARKER}:{MARKER}@{closed_port}"))
        .header("authorization", MARKER)
        .keep_credentials();
    let fallback = FallbackLayer::new()
        .fail_over(backup)
        .respond_with(|failure| {
            assert!(!format!("{failure:?}").contains(MARKER));
            None
        });
    let breaker = CircuitBreakerLayer::new()
        .consecutive_failures(1)
        .open_for(secs(60));
    let open = layer();
    open.circuits().force_open();
    let one_slot = || ConcurrencyLimitLayer::new(1);

    let slow_handshake = match client {
        Client::Hyper { .. } | Client::Axum => "timed out connecting",
        Client::ReqwestService | Client::ReqwestMiddleware => "TimedOut",
        Client::Tonic => "HandshakeTimeout",
    };
    let on_the_way = [
        ("could not connect", Trouble::ClosedPort, layer()),
        ("TLS handshake failed", Trouble::NoTls, layer()),
        (slow_handshake, Trouble::SilentHandshake, layer()),
        ("to be ready", Trouble::NeverReady, hasty()),
        (
            "stalled upload",
            Trouble::StalledUpload,
            layer().upload_stall_timeout(soon),
        ),
        ("request body failed", Trouble::BrokenUpload, layer()),
    ];
    let at_the_server = [
        ("retries_exhausted", answer(503), layer()),
        ("not_retryable", answer(401), layer()),
        (
            "throttles_total",
            answer(429).header("retry-after", MARKER),
            layer(),
        ),
        ("cause=\"transport\"", Reply::reset(), layer()),
        ("waiting for the response head", Reply::hang(), hasty()),
        (
            "at the call's deadline",
            Reply::hang(),
            layer().deadline(soon),
        ),
        (
            "idle response body",
            answer(200).then_stall(),
            layer().idle_timeout(soon),
        ),
        (
            "body broke",
            answer(200).pause(soon).then_cut_off(),
            layer(),
        ),
        (
            "consecutive_failures\"}",
            answer(503),
            layer().circuit_breaker(breaker),
        ),
        ("reason=\"circuit_open\"", answer(200), open),
        (
            "reason=\"rate_limited\"",
            answer(503),
            layer().rate_limit(RateLimitLayer::new(1, secs(3600))),
        ),
        (
            "reason=\"overloaded\"",
            Reply::hang(),
            hasty().concurrency_limit(one_slot().fail_fast()),
        ),
        (
            "queue_time_seconds",
            Reply::hang(),
            hasty().concurrency_limit(one_slot()),
        ),
        (
            "hedges_total",
            answer(503).delay(ms(200)),
            layer().hedge(HedgeLayer::after(ms(1))),
        ),
        (
            "failovers_total",
            answer(503),
            layer().repeatable().fallback(fallback),
        ),
    ];
    let on_the_way = on_the_way.map(|(evidence, trouble, layer)| Case {
        evidence,
        trouble,
        layer,
        reply: Reply::hang(),
    });
    let at_the_server = at_the_server.map(|(evidence, reply, layer)| Case {
        evidence,
        trouble: Trouble::None,
        layer,
        reply,
    });
    on_the_way.into_iter().chain(at_the_server).collect()
}
