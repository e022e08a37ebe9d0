//! The preset when things go wrong, against its own healthy call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use http::StatusCode;
use tower::{Layer, ServiceExt};
use tower_steady::{Backoff, Budget, RateLimitLayer, RetryLayer};

use super::preset;
use crate::call::{Bare, Caller, succeeds};
use crate::contender::{Contender, SHAPES};
use crate::message::{Client, Response};
use crate::race::{Race, Target};

pub fn race() -> Race {
    Race {
        name: "failures",
        title: "Failure paths (the whole call, since a refusal never reaches the service)",
        // With more tasks, the answers that alternate would not fall to the same call.
        shapes: &SHAPES[..1],
        baseline: None,
        contenders: vec![
            Contender::new("healthy", || preset().layer(Bare)),
            Contender::new("one-retry", one_retry),
            Contender::expecting(false, "open-circuit", open_circuit),
            Contender::expecting(false, "full-limiter", full_limiter),
        ],
        targets: vec![
            Target::new("open-circuit", 1.0, &["healthy"]),
            Target::new("full-limiter", 1.0, &["healthy"]),
        ],
    }
}

/// Every call is answered 503, then 200.
fn one_retry() -> impl Client {
    let failed_last = Arc::new(AtomicBool::new(false));
    let alternating = Bare.map_response(move |mut response: Response| {
        if !failed_last.fetch_not(Ordering::Relaxed) {
            *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
        }
        response
    });
    let retry = RetryLayer::new()
        .backoff(Backoff::constant(Duration::ZERO))
        .budget(Budget::new(1.0, 100));
    preset().retry(retry).layer(alternating)
}

fn open_circuit() -> impl Client {
    let layer = preset();
    layer.circuits().force_open();
    layer.layer(Bare)
}

fn full_limiter() -> impl Client {
    let once_a_day = RateLimitLayer::new(1, Duration::from_secs(86_400)).fail_fast();
    let mut client = preset().rate_limit(once_a_day).layer(Bare);
    // The first poll takes the only token.
    succeeds(&mut client, Caller::new().request()).now_or_never();
    client
}
