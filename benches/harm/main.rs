//! Whether the defaults do worse than no middleware, or than a naive retry loop, on scenarios
//! drawn at random.
//!
//! ```text
//! cargo bench --bench harm                            # `new`, 1,000 scenarios from seed 0
//! cargo bench --bench harm -- llm 5000 200            # subject, first seed, count
//! cargo bench --bench harm -- pool 0 200              # the preset over 2 to 10 replicas
//! cargo bench --bench harm -- deadline 0 200          # the preset with a deadline
//! cargo bench --bench harm -- writes 0 200            # the preset with POSTs that have no key
//! cargo bench --bench harm -- layers 0 100 quota      # only one kind of trouble
//! cargo bench --bench harm -- new 0 900 misleading    # the further kinds of trouble
//! cargo bench --bench harm -- replay new 42           # one scenario, second by second
//! cargo bench --bench harm -- still new 0 200         # failing fast, riding out, recovering
//! cargo bench --bench harm -- replay new 42 recovery  # one scenario of a check, or of a trouble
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

const SUBJECTS: [(&str, Subject); 6] = [
    ("new", Subject::New),
    ("llm", Subject::Llm),
    ("layers", Subject::Layers),
    ("pool", Subject::Pool),
    ("deadline", Subject::Deadline),
    ("writes", Subject::Writes),
];

fn main() -> Result<(), BoxError> {
    let args = std::env::args().skip(1);
    let mut args = args.filter(|arg| arg != "--bench").peekable();
    let mode = args.next_if(|arg| arg == "replay" || arg == "still");
    let subject = choose(args.next(), SUBJECTS)?.unwrap_or(Subject::New);
    let seed = args.next().map_or(Ok(0), |seed| seed.parse())?;

    if mode.as_deref() == Some("replay") {
        let trouble = args.next_if(|arg| troubles().any(|(name, _)| name == arg));
        let kinds = choose(trouble, troubles())?.map_or(&Kind::COMMON[..], |kinds| kinds[0].set());
        let scenario = match choose(args.next(), still::CHECKS.map(|check| (check.name, check)))? {
            Some(check) => check.scenario(seed, subject),
            None => Scenario::draw(seed, kinds, subject.latencies()),
        };
        return Ok(parallel::isolated(move || {
            replay::print(&scenario, subject)
        })?);
    }

    let count = args.next().map_or(Ok(1_000), |count| count.parse())?;
    if mode.is_some() {
        still::print(subject, seed, count);
    } else {
        let kinds = choose(args.next(), troubles())?.unwrap_or(&Kind::COMMON);
        let title = format!("Do no harm: {subject:?}, from seed {seed}");
        Survey::run(subject, seed, count, kinds).print(&title);
    }
    Ok(())
}

/// Each kind of trouble by its name, and the misleading kinds together.
fn troubles() -> impl Iterator<Item = (&'static str, &'static [Kind])> {
    let each = Kind::SETS.into_iter().flat_map(|set| set.chunks(1));
    (each.map(|kind| (kind[0].name(), kind))).chain([("misleading", &Kind::MISLEADING[..])])
}

/// The choice that an optional argument names.
fn choose<T: Copy>(
    arg: Option<String>,
    choices: impl IntoIterator<Item = (&'static str, T)>,
) -> Result<Option<T>, String> {
    let Some(arg) = arg else { return Ok(None) };
    let choices = Vec::from_iter(choices);
    match choices.iter().find(|&&(name, _)| name == arg) {
        Some(&(_, choice)) => Ok(Some(choice)),
        None => {
            let names = Vec::from_iter(choices.iter().map(|(name, _)| *name)).join(", ");
            Err(format!("`{arg}` is not one of: {names}"))
        }
    }
}
