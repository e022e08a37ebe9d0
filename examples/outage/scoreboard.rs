//! Counts what each client lives through, and prints it.

use std::{sync::Arc, time::Duration};

use http::Request;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tower_steady::{BoxError, CircuitBreakerHandle, telemetry::Stats};

use crate::upstream::{Clock, Condition, SECONDS};

pub const NAMES: [&str; 3] = ["bare", "naive loop", "protected"];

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
    scores: &[Score; 3],
    circuit: CircuitBreakerHandle,
) -> Result<(), BoxError> {
    println!("{}", row("", NAMES.map(|name| format!("{name:18}"))));
    let columns = ["  ok  failed  sent"; 3].map(String::from);
    println!("{}  circuit", row("time   upstream", columns));
    for second in 0..SECONDS {
        sleep_until(clock.second(second + 1)).await;
        let label = format!(
            "{:>2} s   {}",
            second + 1,
            Condition::during(second).describe()
        );
        let cells = scores.each_ref().map(|score| score.timeline_cells(second));
        println!("{}  {}", row(&label, cells), circuit.state());
    }
    Ok(())
}

pub fn print_comparison(scores: &[Score; 3], stats: Stats) {
    println!("\n{}", row("", NAMES.map(|name| format!("{name:20}"))));
    let columns = ["   ok  slowest  sent"; 3].map(String::from);
    println!("{}", row("calls started while", columns));
    let print = |label: &str, covers: &dyn Fn(Condition) -> bool| {
        let cells = scores
            .each_ref()
            .map(|score| score.comparison_cells(covers));
        println!("{}", row(label, cells));
    };
    for condition in Condition::ALL {
        print(condition.describe(), &|other| other == condition);
    }
    print("all", &|_| true);
    println!(
        "\nRetries saved {} calls. While the circuit is open the upstream is left alone: calls wait \
         for 3 s, and after that most fail at once.",
        stats.retries_succeeded
    );
}

fn row(label: &str, cells: [String; 3]) -> String {
    format!("{label:24} | {}", cells.join(" | "))
}
