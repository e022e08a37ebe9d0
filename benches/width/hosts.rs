//! Calls that take many hosts in turn, which is the worst order for a bounded map.

use std::cell::Cell;
use std::time::Duration;

use http::StatusCode;
use stats_alloc::Region;
use tower::{Layer, ServiceExt};
use tower_steady::{RateLimitLayer, ResilienceLayer};

use crate::call::{Bare, Caller, succeeds};
use crate::message::{Client, Response};
use crate::table::Table;
use crate::{ALLOCATOR, ROUNDS, bytes_held, nanos, ratio, rounds};

const HOSTS: [usize; 4] = [10, 10_000, 100_000, 1_000_000];
/// Enough that the rounds pass through a million hosts.
const CALLS_A_ROUND: usize = 150_000;

fn preset() -> ResilienceLayer {
    let rate = RateLimitLayer::per_second(1_000_000).burst(1_000_000);
    ResilienceLayer::new()
        .deadline(Duration::from_secs(30))
        .rate_limit(rate)
}

pub fn report() {
    // The bare service has the same cost for any number of hosts, and goes last.
    let protected = HOSTS.map(|hosts| {
        (
            Some(preset().idempotency_keys().layer(Bare)),
            hosts,
            Cell::new(0),
        )
    });
    let entrants: Vec<_> = protected
        .into_iter()
        .chain([(None, HOSTS[0], Cell::new(0))])
        .collect();
    let times = rounds::medians(ROUNDS, &entrants, |(client, hosts, done)| {
        let first = done.replace(done.get() + CALLS_A_ROUND);
        let turns = (first..done.get()).map(|call| call % hosts);
        let elapsed = match client {
            Some(client) => visit(client.clone(), turns, true),
            None => visit(Bare, turns, true),
        };
        elapsed / CALLS_A_ROUND as f64
    });
    let added = |index: usize| times[index] - times[HOSTS.len()];

    // A POST with no key is not retried, so each host is left with one failure on its record.
    let failing = Bare.map_response(|mut response: Response| {
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
        response
    });
    let mut table = Table::new([
        "Hosts",
        "ns added a call",
        "against 10 (target 2x)",
        "KiB kept",
        "KiB kept, all failing",
    ]);
    for (index, hosts) in HOSTS.into_iter().enumerate() {
        let cells = [
            format!("{:.0}", added(index)),
            ratio(added(index), added(0)),
            kib_kept(|| preset().layer(Bare), hosts, true).to_string(),
            kib_kept(|| preset().layer(failing.clone()), hosts, false).to_string(),
        ];
        table.row(&hosts.to_string(), cells);
    }
    table.print("Distinct hosts");
}

/// Calls each host, and gives the nanoseconds that all the calls took.
fn visit(mut client: impl Client, hosts: impl Iterator<Item = usize>, success: bool) -> f64 {
    let caller = Caller::new();
    nanos(false, async {
        for host in hosts {
            let mut request = caller.request();
            *request.uri_mut() = format!("https://{host:07}.example.com/v1/charges")
                .try_into()
                .unwrap();
            assert_eq!(succeeds(&mut client, request).await, success);
        }
    })
}

/// The most that a client holds at any of a hundred points on its way through the hosts.
fn kib_kept<C: Client>(build: impl Fn() -> C, hosts: usize, success: bool) -> usize {
    let region = Region::new(ALLOCATOR);
    let client = build();
    let step = hosts.div_ceil(100);
    let kept = (0..hosts).step_by(step).map(|first| {
        visit(client.clone(), first..first + step, success);
        bytes_held(&region)
    });
    kept.max().unwrap_or(0) / 1024
}
