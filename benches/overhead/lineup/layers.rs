//! Each layer alone, against the peers' layers for the same job.

use tower::Layer;
use tower_steady::{CircuitBreakerLayer, IdempotencyKeyLayer, RetryLayer, TimeoutLayer};

use super::{ATTEMPT, RATE, ample_rate, healthy};
use crate::call::Bare;
use crate::contender::Contender;
use crate::peers::seatbelt::Seatbelt;
use crate::peers::{by_hand, resilience};
use crate::race::{Race, Target};

pub fn timeout() -> Race {
    let contenders = vec![
        Contender::new("timeout", || TimeoutLayer::new(ATTEMPT).layer(Bare)),
        Contender::new("timeout:tower", || by_hand::timeout(ATTEMPT, Bare)),
        Contender::new("timeout:tower-resilience", || {
            resilience::timeout(ATTEMPT, Bare)
        }),
        Contender::new("timeout:seatbelt", || {
            Seatbelt::new().timeout(ATTEMPT, Bare)
        }),
    ];
    first_against_the_rest("The timeout alone", contenders)
}

pub fn key() -> Race {
    let contenders = vec![
        Contender::new("key", || IdempotencyKeyLayer::new().layer(Bare)),
        Contender::new("key:hand-made", || by_hand::key(Bare)),
    ];
    first_against_the_rest("The idempotency key alone", contenders)
}

pub fn retry() -> Race {
    let contenders = vec![
        Contender::new("retry", || RetryLayer::new().layer(Bare)),
        Contender::new("retry:tower", || by_hand::retry(Bare)),
        Contender::new("retry:tower-resilience", || resilience::retry(Bare)),
        Contender::new("retry:seatbelt", || Seatbelt::new().retry(Bare)),
    ];
    first_against_the_rest("Retry alone", contenders)
}

pub fn breaker() -> Race {
    let contenders = vec![
        Contender::new("breaker", || CircuitBreakerLayer::new().layer(Bare)),
        Contender::new("breaker:recloser", || by_hand::breaker(Bare)),
        Contender::new("breaker:tower-resilience", || resilience::breaker(Bare)),
        Contender::new("breaker:seatbelt", || Seatbelt::new().breaker(Bare)),
    ];
    first_against_the_rest("The circuit breaker alone", contenders)
}

pub fn rate_limit() -> Race {
    let contenders = vec![
        Contender::new("limit", || ample_rate().layer(Bare)),
        Contender::new("limit:governor", || by_hand::rate_limit(RATE, Bare)),
        Contender::new("limit:tower-resilience", || {
            resilience::rate_limit(RATE, Bare)
        }),
    ];
    first_against_the_rest("The rate limit alone", contenders)
}

fn first_against_the_rest(title: &'static str, contenders: Vec<Contender>) -> Race {
    let names: Vec<_> = contenders.iter().map(|contender| contender.name).collect();
    healthy(
        names[0],
        title,
        contenders,
        vec![Target::new(names[0], 1.0, &names[1..])],
    )
}
