//! Whole stacks: deadline, idempotency key, retry, breaker, rate limit and attempt timeout.

use tower::{Layer, ServiceBuilder};
use tower_steady::{CircuitBreakerLayer, IdempotencyKeyLayer, RetryLayer, TimeoutLayer};

use super::{ATTEMPT, DEADLINE, RATE, ample_rate, healthy, preset};
use crate::call::Bare;
use crate::contender::Contender;
use crate::message::Client;
use crate::peers::seatbelt::Seatbelt;
use crate::peers::{by_hand, resilience};
use crate::race::{Race, Target};

pub fn whole() -> Race {
    let contenders = vec![
        Contender::new("preset", || preset().layer(Bare)),
        Contender::new("five-layers", five_layers),
        Contender::new("five-and-own", five_layers_and_own),
        Contender::new("tower-resilience", resilience_stack),
        Contender::new("seatbelt", seatbelt_stack),
        Contender::new("hand-made", hand_made_stack),
    ];
    let libraries = &["tower-resilience", "seatbelt"];
    let targets = vec![
        Target::new("preset", 0.5, libraries),
        Target::new("preset", 0.8, &["hand-made"]),
        Target::new("five-layers", 0.5, libraries),
        Target::new("five-layers", 0.8, &["hand-made"]),
        Target::new("five-and-own", 1.1, &["five-layers"]),
    ];
    healthy("stack", "The whole stack", contenders, targets)
}

/// A recorder cannot be taken out again, so this race has to be the last.
#[cfg(feature = "metrics")]
pub fn with_metrics() -> Race {
    let recorded = || {
        static INSTALL: std::sync::Once = std::sync::Once::new();
        let exporter = metrics_exporter_prometheus::PrometheusBuilder::new();
        INSTALL.call_once(|| drop(exporter.install_recorder().unwrap()));
        preset().layer(Bare)
    };
    let contenders = vec![
        Contender::new("preset:metrics", recorded),
        Contender::new("hand-made", hand_made_stack),
    ];
    let targets = vec![Target::new("preset:metrics", 0.8, &["hand-made"])];
    healthy(
        "metrics",
        "With a Prometheus recorder, against a stack that records nothing",
        contenders,
        targets,
    )
}

fn five_layers() -> impl Client {
    ServiceBuilder::new()
        .layer(TimeoutLayer::whole_call(DEADLINE))
        .layer(IdempotencyKeyLayer::new())
        .layer(RetryLayer::new())
        .layer(CircuitBreakerLayer::new())
        .layer(ample_rate())
        .layer(TimeoutLayer::new(ATTEMPT))
        .service(Bare)
}

/// The user's layer is below retry, where most such layers go.
fn five_layers_and_own() -> impl Client {
    ServiceBuilder::new()
        .layer(TimeoutLayer::whole_call(DEADLINE))
        .layer(IdempotencyKeyLayer::new())
        .layer(RetryLayer::new())
        .map_request(std::hint::black_box)
        .layer(CircuitBreakerLayer::new())
        .layer(ample_rate())
        .layer(TimeoutLayer::new(ATTEMPT))
        .service(Bare)
}

fn resilience_stack() -> impl Client {
    use resilience::{breaker, rate_limit, retry, timeout};
    let attempt = rate_limit(RATE, timeout(ATTEMPT, Bare));
    timeout(DEADLINE, by_hand::key(retry(breaker(attempt))))
}

/// seatbelt has no rate limiter, so it borrows governor.
fn seatbelt_stack() -> impl Client {
    let seatbelt = Seatbelt::new();
    let attempt = by_hand::rate_limit(RATE, seatbelt.timeout(ATTEMPT, Bare));
    seatbelt.timeout(
        DEADLINE,
        by_hand::key(seatbelt.retry(seatbelt.breaker(attempt))),
    )
}

fn hand_made_stack() -> impl Client {
    use by_hand::{breaker, key, rate_limit, retry, timeout};
    let attempt = rate_limit(RATE, timeout(ATTEMPT, Bare));
    timeout(DEADLINE, key(retry(breaker(attempt))))
}
