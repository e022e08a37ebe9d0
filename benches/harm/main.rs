//! Whether the defaults do worse than no middleware, or than a naive retry loop, on scenarios
//! drawn at random.
//!
//! ```text
//! cargo bench --bench harm                            # `new`, 1,000 scenarios from seed 0
//! cargo bench --bench harm -- llm 5000 200            # subject, first seed, count
//! cargo bench --bench harm -- pool 0 200              # the preset over 2 to 10 replicas
//! cargo bench --bench harm -- deadline 0 200          # the preset with a deadline
//! cargo bench --bench harm -- layers 0 100 quota      # only one kind of trouble
//! cargo bench --bench harm -- new 0 900 misleading    # the further kinds of trouble
//! cargo bench --bench harm -- replay new 42           # one scenario, second by second
//! cargo bench --bench harm -- still new 0 200         # failing fast, riding out, recovering
//! cargo bench --bench harm -- replay new 42 recovery  # one scenario of a check, or of `misleading`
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

const SUBJECTS: [(&str, Subject); 5] = [
    ("new", Subject::New),
    ("llm", Subject::Llm),
    ("layers", Subject::Layers),
    ("pool", Subject::Pool),
    ("deadline", Subject::Deadline),
];

const MISLEADING: &str = "misleading";

fn main() -> Result<(), BoxError> {
    let args = std::env::args().skip(1);
    let mut args = args.filter(|arg| arg != "--bench").peekable();
    let mode = args.next_if(|arg| arg == "replay" || arg == "still");
    let subject = choose(args.next(), SUBJECTS)?.unwrap_or(Subject::New);
    let seed = args.next().map_or(Ok(0), |seed| seed.parse())?;

    if mode.as_deref() == Some("replay") {
        let kinds: &[Kind] = match args.next_if(|arg| arg == MISLEADING) {
            Some(_) => &Kind::MISLEADING,
            None => &Kind::COMMON,
        };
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
        let all = [&Kind::COMMON[..], &Kind::MISLEADING].concat();
        let each = all.chunks(1).map(|kind| (kind[0].name(), kind));
        let choices = each.chain([(MISLEADING, &Kind::MISLEADING[..])]);
        let kinds = choose(args.next(), choices)?.unwrap_or(&Kind::COMMON);
        let title = format!("Do no harm: {subject:?}, from seed {seed}");
        Survey::run(subject, seed, count, kinds).print(&title);
    }
    Ok(())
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
