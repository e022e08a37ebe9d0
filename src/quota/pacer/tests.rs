use proptest::collection::vec;
use proptest::prelude::*;

use super::admit::duration;
use super::learn::MAX_QUOTAS;
use super::*;
use crate::state::Limiter;

#[derive(Clone, Debug)]
struct Step {
    after: Duration,
    sends: u64,
    behind: u64,
    reply: Reply,
    delay: Option<Duration>,
    quota: Option<Quota>,
}

fn any_duration() -> impl Strategy<Value = Duration> {
    prop_oneof![
        Just(Duration::ZERO),
        Just(Duration::MAX),
        (0..400_000u64).prop_map(Duration::from_millis),
        any::<Duration>()
    ]
}

fn any_quota() -> impl Strategy<Value = Quota> {
    let count = || prop_oneof![0..3u64, 0..5000u64, Just(u64::MAX)];
    (
        0..12u64,
        count(),
        any_duration(),
        prop::option::of(count().prop_map(|limit| limit.max(1))),
        any::<[bool; 3]>(),
    )
        .prop_map(
            |(id, remaining, reset, limit, [unit_unsure, refills_steadily, weighted])| Quota {
                id,
                remaining,
                reset,
                unit_unsure,
                limit,
                refills_steadily,
                weighted,
            },
        )
}

fn any_step() -> impl Strategy<Value = Step> {
    let after = prop_oneof![0..20u64, 0..200_000u64].prop_map(Duration::from_millis);
    let delay = prop::option::weighted(0.2, any_duration());
    (
        after,
        0..20u64,
        0..20u64,
        prop::sample::select(&[Reply::Accepted, Reply::Throttled, Reply::Unavailable]),
        delay,
        prop::option::of(any_quota()),
    )
        .prop_map(|(after, sends, behind, reply, delay, quota)| Step {
            after,
            sends,
            behind,
            reply,
            delay,
            quota,
        })
}

/// Plays the steps, and returns the time reached.
fn play(steps: &[Step]) -> (Pacer, Instant) {
    let mut now = Instant::now();
    let (mut pacer, mut sent) = (Pacer::new(now, false), vec![now]);
    for step in steps {
        now += step.after;
        for _ in 0..step.sends {
            if pacer.take(now, &()).is_ok() {
                sent.push(now);
            }
        }
        let sequence = (sent.len() as u64 - 1).saturating_sub(step.behind);
        let delay = step
            .delay
            .filter(|delay| step.reply != Reply::Accepted && !delay.is_zero());
        let answer = Answer {
            reply: step.reply,
            sequence,
            sent_since: sent.len() as u64 - 1 - sequence,
            retries: step.behind as u32 % 3,
            sent: pacer.clock(sent[sequence as usize]),
            answered: pacer.clock(now),
            delay: delay.map(|delay| delay.as_secs_f64()),
        };
        pacer.record(&answer, step.quota.as_slice());
    }
    (pacer, now)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn nothing_that_a_server_says_stalls_calls_past_the_longest_pause(steps in vec(any_step(), 0..60)) {
        let (mut pacer, now) = play(&steps);
        let later = now + duration(LONGEST_PAUSE + 0.001);
        prop_assert!(pacer.buckets.len() <= MAX_QUOTAS);
        prop_assert!(!pacer.is_closed(later));
        prop_assert_eq!(pacer.take(later, &()), Ok(()));
    }

    #[test]
    fn a_call_that_waits_as_long_as_it_is_told_gets_through(steps in vec(any_step(), 0..60)) {
        let (mut pacer, now) = play(&steps);
        let wait = pacer.take(now, &()).err().unwrap_or_default();
        prop_assert!(wait.is_zero() || pacer.take(now + wait + Duration::from_millis(1), &()).is_ok());
    }

    #[test]
    fn everything_is_forgotten_after_a_quiet_spell(steps in vec(any_step(), 0..60)) {
        let (pacer, now) = play(&steps);
        prop_assert!(pacer.is_idle(pacer.clock(now) + 300.0));
    }
}
