//! Each rule catches the fault that it is for, and passes a client that equals the naive loop.

use crate::scenario::{Callers, Dice, Kind, Scenario, Trouble};
use crate::simulation::{Contender, Run, Subject, play};
use crate::verdict::{Shortfall, Verdict};

/// Judges an edited run of `contender`, with a fifth of all requests failing.
fn shortfalls(contender: Contender, edit: impl FnOnce(&mut Run)) -> Vec<Shortfall> {
    let scenario = Scenario {
        trouble: Trouble::Random { share: 0.2 },
        ..Scenario::draw_rest(1, &mut Dice::new(1), Kind::Flaky, Callers::Workers(20), 1.0)
    };
    let mut runs = [Contender::Bare, Contender::Naive, contender]
        .map(|contender| play(&scenario, Subject::New, contender));
    edit(&mut runs[2]);
    Verdict::new(&scenario, &runs).shortfalls
}

#[test]
fn the_naive_loop_passes() {
    assert_eq!(shortfalls(Contender::Naive, |_| {}), []);
}

#[test]
fn not_retrying_falls_short() {
    let found = shortfalls(Contender::Bare, |_| {});
    assert_eq!(found, [Shortfall::FewerThanNaive]);
}

#[test]
fn jobs_that_never_end_are_worse_than_bare() {
    let found = shortfalls(Contender::Naive, |run| run.jobs.fill(None));
    assert!(found.contains(&Shortfall::WorseThanBare));
    assert!(found.contains(&Shortfall::NeverEnds));
}

#[test]
fn a_slow_batch_falls_short() {
    let found = shortfalls(Contender::Naive, |run| {
        for job in run.jobs.iter_mut().flatten() {
            job.ended *= 4.0;
        }
    });
    assert_eq!(found, [Shortfall::Slower]);
}

#[test]
fn extra_requests_fall_short() {
    let found = shortfalls(Contender::Naive, |run| run.requests.extend_from_within(..));
    assert_eq!(found, [Shortfall::MoreRequests]);
}
