//! Whether the defaults do worse than no middleware, or than a naive retry loop, on scenarios
//! drawn at random.
//!
//! ```text
//! cargo bench --bench harm                            # `new`, 1,000 scenarios from seed 0
//! cargo bench --bench harm -- llm 5000 200            # subject, first seed, count
//! cargo bench --bench harm -- layers 0 100 quota      # only one kind of trouble
//! cargo bench --bench harm -- replay new 42           # one scenario, second by second
//! cargo bench --bench harm -- still new 0 200         # failing fast, riding out, recovering
//! cargo bench --bench harm -- replay new 42 recovery  # one scenario of such a check
//! ```

#[path = "../common/message.rs"]
mod message;
mod parallel;
mod replay;
mod scenario;
mod simulation;
mod still;
mod survey;
#[path = "../common/table.rs"]
mod table;
mod verdict;

use tower::BoxError;

use scenario::{Kind, Scenario};
use simulation::Subject;
use survey::Survey;

const SUBJECTS: [(&str, Subject); 3] = [
    ("new", Subject::New),
    ("llm", Subject::Llm),
    ("layers", Subject::Layers),
];

fn main() -> Result<(), BoxError> {
    let args = std::env::args().skip(1);
    let mut args = args.filter(|arg| arg != "--bench").peekable();
    let mode = args.next_if(|arg| arg == "replay" || arg == "still");
    let subject = choose(args.next(), SUBJECTS)?.unwrap_or(Subject::New);
    let seed = args.next().map_or(Ok(0), |seed| seed.parse())?;

    if mode.as_deref() == Some("replay") {
        let scenario = match choose(args.next(), still::CHECKS.map(|check| (check.name, check)))? {
            Some(check) => check.scenario(seed, subject),
            None => Scenario::draw(seed, subject.latencies()),
        };
        return Ok(parallel::isolated(move || {
            replay::print(&scenario, subject)
        })?);
    }

    let count = args.next().map_or(Ok(1_000), |count| count.parse())?;
    if mode.is_some() {
        still::print(subject, seed, count);
    } else {
        let kind = choose(args.next(), Kind::ALL.map(|kind| (kind.name(), kind)))?;
        let title = format!("Do no harm: {subject:?}, from seed {seed}");
        Survey::run(subject, seed, count, kind).print(&title);
    }
    Ok(())
}

/// The choice that an optional argument names.
fn choose<T: Copy, const N: usize>(
    arg: Option<String>,
    choices: [(&str, T); N],
) -> Result<Option<T>, String> {
    let Some(arg) = arg else { return Ok(None) };
    match choices.iter().find(|&&(name, _)| name == arg) {
        Some(&(_, choice)) => Ok(Some(choice)),
        None => {
            let names = choices.map(|(name, _)| name).join(", ");
            Err(format!("`{arg}` is not one of: {names}"))
        }
    }
}
