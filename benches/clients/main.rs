//! The throughput of real clients over loopback, with the preset and without.
//!
//! ```text
//! cargo bench --all-features --bench clients                    # both tables
//! cargo bench --all-features --bench clients -- calls           # one table: calls or streams
//! cargo bench --all-features --bench clients -- --quick         # only checks that it runs
//! ```
//!
//! The servers have one thread, and the clients and the reverse proxy share another.

mod calls;
mod lineup;
#[path = "../common/rounds.rs"]
mod rounds;
mod servers;
#[path = "../../tests/support/shop/mod.rs"]
mod shop;
mod streams;
#[path = "../common/table.rs"]
mod table;

use std::process::ExitCode;

use tokio::runtime::{Builder, Runtime};

use servers::Servers;

/// The share of the bare throughput that the stack must keep.
const TARGET: f64 = 0.95;

struct Bench {
    clients: Runtime,
    servers: Servers,
    quick: bool,
}

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let words = args.iter().map(String::as_str);
    let words: Vec<_> = words
        .filter(|arg| !matches!(*arg, "--bench" | "--quick"))
        .collect();
    let bench = Bench {
        clients: Builder::new_current_thread().enable_all().build().unwrap(),
        servers: Servers::start(),
        quick: args.iter().any(|arg| arg == "--quick"),
    };
    match words[..] {
        [] => {
            calls::report(&bench);
            streams::report(&bench);
        }
        ["calls"] => calls::report(&bench),
        ["streams"] => streams::report(&bench),
        [streams::PEAK, direction, client] => streams::print_peak(&bench, direction, client),
        _ => {
            eprintln!("usage: clients [calls | streams] [--quick]");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

/// The cells for the bare figure, the stack's, and one over the other.
fn compared(medians: &[f64]) -> [String; 3] {
    let (bare, stack) = (medians[0], medians[1]);
    let verdict = if stack / bare >= TARGET {
        ""
    } else {
        " missed"
    };
    let share = format!("{:.1}%{verdict}", 100.0 * stack / bare);
    [format!("{bare:.0}"), format!("{stack:.0}"), share]
}
