//! The time that a stack adds to a call, beside its peers.
//!
//! ```text
//! cargo bench --bench overhead                        # every table
//! cargo bench --bench overhead -- stack               # one table
//! cargo bench --bench overhead -- preset 100000 [2]   # one contender, calls and column, for a profiler
//! ```

#[path = "../common/call.rs"]
mod call;
mod contender;
mod lineup;
#[path = "../common/message.rs"]
mod message;
#[path = "../common/peers/mod.rs"]
mod peers;
mod race;
#[path = "../common/rounds.rs"]
mod rounds;
#[path = "../common/table.rs"]
mod table;

use std::process::ExitCode;

use contender::SHAPES;
use race::Race;

const ROUNDS: usize = 15;
const CALLS_A_ROUND: usize = 32_000;

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args()
        .skip(1)
        .filter(|arg| arg != "--bench")
        .collect();
    let races = lineup::races();
    if run(&races, &args).is_some() {
        return ExitCode::SUCCESS;
    }
    eprintln!(
        "usage: overhead [TABLE | CONTENDER CALLS [COLUMN, 1 to 3]]\n\ntables and their contenders:"
    );
    for race in &races {
        let names: Vec<_> = race.entrants().map(|entrant| entrant.name).collect();
        eprintln!("  {}: {}", race.name, names.join(", "));
    }
    ExitCode::FAILURE
}

fn run(races: &[Race], args: &[String]) -> Option<()> {
    match args {
        [] => races.iter().for_each(time),
        [table] => time(races.iter().find(|race| race.name == table)?),
        [name, calls] => profile(races, name, calls, "1")?,
        [name, calls, column] => profile(races, name, calls, column)?,
        _ => return None,
    }
    Some(())
}

fn time(race: &Race) {
    race.report("ns a call", 0, |shape| {
        let running: Vec<_> = race
            .entrants()
            .map(|entrant| entrant.start(shape))
            .collect();
        rounds::medians(ROUNDS, &running, |entrant| entrant.time(CALLS_A_ROUND))
    });
}

fn profile(races: &[Race], name: &str, calls: &str, column: &str) -> Option<()> {
    let contender = races
        .iter()
        .flat_map(Race::entrants)
        .find(|entrant| entrant.name == name)?;
    let shape = *SHAPES.get(column.parse::<usize>().ok()?.checked_sub(1)?)?;
    let nanos = contender.start(shape).time(calls.parse().ok()?);
    println!(
        "{name}, {}: {nanos:.0} ns a call, with nothing subtracted",
        shape.label
    );
    Some(())
}
