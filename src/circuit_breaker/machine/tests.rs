use proptest::prelude::*;

use super::*;
use crate::state::Summarize;

#[derive(Clone, Debug)]
enum Step {
    Admit,
    Answer(prop::sample::Index),
    Finish(prop::sample::Index, Health),
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    let health = prop_oneof![4 => Just(Health::Failure), 2 => Just(Health::Success), 1 => Just(Health::Neutral)];
    prop_oneof![
        4 => Just(Step::Admit),
        1 => any::<prop::sample::Index>().prop_map(Step::Answer),
        4 => (any::<prop::sample::Index>(), health).prop_map(|(which, health)| Step::Finish(which, health)),
        2 => (0..3000u64).prop_map(Step::Wait),
    ]
}

fn admit(machine: &mut Machine, now: Instant) -> Result<Ticket, Denied> {
    let next = machine.next;
    let admitted = machine.admit(&Attempt::default(), now, || next);
    machine.next.0 += u64::from(admitted.is_ok());
    admitted
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn it_keeps_its_rules_and_always_recovers(
        (failures, probes, close_after) in (1..4u32, 1..4u32, 1..4u32),
        steps in prop::collection::vec(step(), 0..300),
    ) {
        use CircuitState::*;
        let rules = Arc::new(Rules { consecutive_failures: Some(failures), probes, close_after, ..Rules::default() });
        let mut machine = Machine::new(rules.clone(), false);
        let mut now = Instant::now();
        // Each call in flight, with its time and the number of transitions before it.
        let mut calls: Vec<(Ticket, Instant, usize)> = Vec::new();
        for step in steps {
            match step {
                Step::Wait(millis) => now += Duration::from_millis(millis),
                Step::Admit => {
                    let admitted = admit(&mut machine, now);
                    let era = machine.transitions.len();
                    calls.extend(admitted.map(|ticket| (ticket, now, era)));
                    let fresh = calls.iter().filter(|(_, at, then)| *then == era && now - *at < rules.probe_timeout);
                    match machine.state() {
                        Closed => prop_assert!(admitted.is_ok()),
                        Open => prop_assert!(admitted.is_err()),
                        HalfOpen => prop_assert!(fresh.count() <= probes as usize),
                    }
                }
                Step::Answer(which) if !calls.is_empty() => machine.answered(which.get(&calls).0, Source::default(), now),
                Step::Finish(which, health) if !calls.is_empty() => {
                    let (ticket, _, era) = calls.remove(which.index(calls.len()));
                    let before = (machine.transitions.len(), machine.summary());
                    machine.record(ticket, Sample::new(health, false), now);
                    if era != before.0 || health == Health::Neutral {
                        prop_assert_eq!((machine.transitions.len(), machine.summary()), before);
                    }
                }
                Step::Answer(_) | Step::Finish(..) => {}
            }
        }
        for Transition { from, to, .. } in &machine.transitions {
            prop_assert!(matches!((from, to), (Closed | HalfOpen, Open) | (Open, HalfOpen) | (HalfOpen, Closed)));
        }
        // The calls still in flight never end.
        now += rules.probe_timeout;
        for _ in 0..close_after {
            let ticket = admit(&mut machine, now).unwrap();
            machine.record(ticket, Sample::new(Health::Success, false), now);
        }
        prop_assert_eq!(machine.state(), Closed);
    }
}
