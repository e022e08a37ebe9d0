//! Who runs against whom. A contender is one line.

use std::time::Duration;

use crate::call::Bare;
use crate::contender::{Contender, SHAPES};
use crate::message::Client;
use crate::peers::seatbelt::Seatbelt;
use crate::peers::{by_hand, resilience};
use crate::race::{Race, Target};

const DEADLINE: Duration = Duration::from_secs(30);
const ATTEMPT: Duration = Duration::from_secs(10);
/// Calls a second, and the burst: never reached.
const RATE: u32 = 100_000_000;

pub fn races() -> Vec<Race> {
    vec![stack()]
}

fn healthy(
    name: &'static str,
    title: &'static str,
    contenders: Vec<Contender>,
    targets: Vec<Target>,
) -> Race {
    let baseline = Some(Contender::new("bare", || Bare));
    Race {
        name,
        title,
        shapes: &SHAPES,
        baseline,
        contenders,
        targets,
    }
}

fn stack() -> Race {
    let contenders = vec![
        Contender::new("tower-resilience", resilience_stack),
        Contender::new("seatbelt", seatbelt_stack),
        Contender::new("hand-made", hand_made_stack),
    ];
    healthy("stack", "The whole stack", contenders, vec![])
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
