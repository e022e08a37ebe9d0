//! Counts what each client lives through, and prints it.

use std::{sync::Arc, time::Duration};

use http::Request;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tower_steady::{BoxError, CircuitBreakerHandle, telemetry::Stats};

use crate::upstream::{Clock, Condition, SECONDS};

/// One client's record.
#[derive(Clone)]
pub struct Score {
    clock: Clock,
    calls: Arc<Mutex<Vec<Call>>>,
    /// The second in which each request left the client.
    requests: Arc<Mutex<Vec<u32>>>,
}

struct Call {
    started_while: Condition,
    ended_in: u32,
    took: Duration,
    succeeded: bool,
}

impl Score {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            calls: Arc::default(),
            requests: Arc::default(),
        }
    }

    pub fn count_requests(&self) -> impl Fn(Request<String>) -> Request<String> + Clone + use<> {
        let score = self.clone();
        move |request| {
            score
                .requests
                .lock()
                .push(score.clock.second_of(Instant::now()));
            request
        }
    }

    pub fn record(&self, started: Instant, succeeded: bool) {
        self.calls.lock().push(Call {
            started_while: Condition::during(self.clock.second_of(started)),
            ended_in: self.clock.second_of(Instant::now()),
            took: started.elapsed(),
            succeeded,
        });
    }

    fn requests_sent(&self, when: impl Fn(u32) -> bool) -> usize {
        self.requests
            .lock()
            .iter()
            .filter(|second| when(**second))
            .count()
    }

    fn timeline_cells(&self, second: u32) -> String {
        let calls = self.calls.lock();
        let count = |succeeded| {
            calls
                .iter()
                .filter(|call| call.ended_in == second && call.succeeded == succeeded)
                .count()
        };
        format!(
            "{:>4} {:>7} {:>5}",
            count(true),
            count(false),
            self.requests_sent(|sent| sent == second)
        )
    }

    fn comparison_cells(&self, covers: impl Fn(Condition) -> bool) -> String {
        let calls = self.calls.lock();
        let calls: Vec<_> = calls
            .iter()
            .filter(|call| covers(call.started_while))
            .collect();
        let succeeded = calls.iter().filter(|call| call.succeeded).count();
        let slowest = calls.iter().map(|call| call.took).max().unwrap_or_default();
        format!(
            "{:>4.0}% {:>6.2} s {:>5}",
            100.0 * succeeded as f64 / calls.len() as f64,
            slowest.as_secs_f64(),
            self.requests_sent(|second| covers(Condition::during(second))),
        )
    }
}

/// Prints a row as each second ends: the calls that ended in it, and the requests sent.
pub async fn print_timeline(
    clock: Clock,
    bare: &Score,
    protected: &Score,
    circuit: CircuitBreakerHandle,
) -> Result<(), BoxError> {
    let columns = "  ok  failed  sent";
    println!("{:24} | {:18} | protected", "", "bare");
    println!("time   {:17} | {columns} | {columns}  circuit", "upstream");
    for second in 0..SECONDS {
        sleep_until(clock.second(second + 1)).await;
        println!(
            "{:>2} s   {:17} | {} | {}  {}",
            second + 1,
            Condition::during(second).describe(),
            bare.timeline_cells(second),
            protected.timeline_cells(second),
            circuit.state(),
        );
    }
    Ok(())
}

pub fn print_comparison(bare: &Score, protected: &Score, stats: Stats) {
    let columns = "   ok  slowest  sent";
    println!("\n{:24} | {:20} | protected", "", "bare");
    println!("{:24} | {columns} | {columns}", "calls started while");
    let row = |label: &str, covers: &dyn Fn(Condition) -> bool| {
        println!(
            "{label:24} | {} | {}",
            bare.comparison_cells(covers),
            protected.comparison_cells(covers)
        );
    };
    for condition in Condition::ALL {
        row(condition.describe(), &|other| other == condition);
    }
    row("all", &|_| true);
    println!(
        "\nRetries saved {} calls. While the circuit is open, calls fail at once and the upstream is left alone.",
        stats.retries_succeeded
    );
}
