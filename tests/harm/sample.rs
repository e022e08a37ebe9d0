//! Each subject on a few dozen scenarios. `cargo bench --bench harm -- replay` shows one by its seed.

use crate::scenario::{Kind, Scenario};
use crate::simulation::Subject;
use crate::survey::Survey;
use crate::verdict::{Shortfall, Verdict, play_all};

const SCENARIOS: usize = 40;

fn does_no_harm(subject: Subject, first_seed: u64) {
    let survey = Survey::run(subject, first_seed, SCENARIOS, &Kind::COMMON);
    survey.print(&format!("{subject:?}"));
    let counts = survey.counts(None);
    assert_eq!(counts.worse_than_bare, 0, "worse than no middleware");
    // The target is 2%, rounded up to whole scenarios.
    let allowed = SCENARIOS.div_ceil(50);
    assert!(counts.short <= allowed, "{} fall short", counts.short);
}

/// Plays the scenarios that these seeds draw from a set of kinds.
pub fn is_no_worse_than_bare(subject: Subject, kinds: &[Kind], seeds: &[u64]) {
    for &seed in seeds {
        let scenario = Scenario::draw(seed, kinds, subject.latencies());
        let verdict = Verdict::new(&scenario, &play_all(&scenario, subject));
        let is_worse = verdict.shortfalls.contains(&Shortfall::WorseThanBare);
        assert!(!is_worse, "{scenario} | {verdict}");
    }
}

#[test]
fn the_preset_does_no_harm() {
    does_no_harm(Subject::New, 0);
}

#[test]
fn misleading_trouble_leaves_the_preset_no_worse_than_no_middleware() {
    let survey = Survey::run(Subject::New, 0, SCENARIOS, &Kind::MISLEADING);
    survey.print("Misleading");
    assert_eq!(survey.counts(None).worse_than_bare, 0);
}

#[test]
fn the_llm_preset_does_no_harm() {
    does_no_harm(Subject::Llm, 100);
}

#[test]
fn a_pool_does_no_harm_when_its_members_share_the_trouble() {
    let survey = Survey::run(Subject::Pool, 0, SCENARIOS, &Kind::COMMON);
    survey.print("Pool");
    let counts = survey.counts(None);
    assert_eq!(counts.worse_than_bare, 0, "worse than no middleware");
    // A pool does not meet the 2% yet, since each member learns a shared limit for itself.
    assert!(
        counts.short <= SCENARIOS / 10,
        "{} fall short",
        counts.short
    );
}

#[test]
fn the_preset_does_no_harm_to_writes() {
    does_no_harm(Subject::Writes, 300);
}

#[test]
fn separate_layers_do_no_harm() {
    does_no_harm(Subject::Layers, 200);
}

#[test]
fn a_quota_is_followed_though_its_refusals_are_slow_and_come_in_any_order() {
    let scenario = Scenario::draw(2515, &Kind::COMMON, Subject::New.latencies());
    let verdict = Verdict::new(&scenario, &play_all(&scenario, Subject::New));
    assert!(verdict.shortfalls.is_empty(), "{scenario} | {verdict}");
}

#[test]
fn slow_refusals_do_not_leave_a_rate_far_below_the_quota() {
    is_no_worse_than_bare(Subject::Llm, &Kind::COMMON, &[22141]);
}
