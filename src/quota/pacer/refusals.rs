//! Tells a spent quota from refusals that have nothing to do with rate.

use super::Answer;

/// A run of refusals is put down to a quota if chance would give one this seldom.
const CHANCE: f64 = 2e-6;
/// The share of stray refusals that is assumed before any has been seen.
const USUAL_SHARE: f64 = 0.01;
/// A run is this much longer if it may be one call, since that is how often a call is retried.
const ONE_CALL: u32 = 3;
/// This many refusals among the last 32 calls are a quota. Three strays in ten seldom reach it.
const HEAVY: u32 = 20;
/// No upstream goes down and comes back this many times a second.
const FASTEST_FLAPPING: f64 = 12.0;

/// Which of the latest calls were refused, in the order that they were sent. A call that is still
/// in flight counts as accepted, since a refusal comes sooner than an answer.
#[derive(Debug, Default)]
pub(super) struct Refusals {
    /// The latest call that has been answered, which the lowest bits stand for.
    newest: u64,
    refused: u128,
    first_attempts: u128,
    /// Which of the latest attempts were refused, and which of the latest retries, in the order
    /// answered.
    answers: u32,
    retries: u32,
    /// The first attempts that were refused since any call was accepted.
    first_attempts_in_a_row: u32,
    /// Since a retry was last accepted: the calls accepted just after a refusal, and the retries
    /// refused though they had waited their turn, so that no other call took their place.
    accepted_between: u64,
    pub(super) refused_after_pause: u64,
    /// The call at which refusals became common, and the first later one to be accepted.
    common_since: Option<(u64, Option<u64>)>,
    /// The latest retry to be accepted, or zero.
    accepted_retry: u64,
    /// How many calls a second are accepted just after a refusal, and when the last was sent.
    alternations: f64,
    last_alternation: f64,
}

impl Refusals {
    pub(super) fn record(&mut self, answer: &Answer) {
        let shift = |bits: u128, by: u64| bits.unbounded_shl(by.try_into().unwrap_or(u32::MAX));
        let newer_by = answer.sequence.saturating_sub(self.newest);
        self.newest += newer_by;
        let (age, refused) = (self.newest - answer.sequence, !answer.is_accepted());
        self.answers = self.answers << 1 | u32::from(refused);
        self.first_attempts_in_a_row = match refused {
            true => (self.first_attempts_in_a_row).saturating_add((answer.retries == 0).into()),
            false => 0,
        };
        let bit = shift(refused.into(), age);
        self.refused = shift(self.refused, newer_by) | bit;
        self.first_attempts = shift(self.first_attempts, newer_by);
        let follows_refusal = !refused && self.refused & shift(2, age) != 0;
        if follows_refusal {
            self.alternations = self.alternations_at(answer.sent) + 1.0;
            self.last_alternation = self.last_alternation.max(answer.sent);
        }
        if answer.retries == 0 {
            self.first_attempts |= bit;
            self.accepted_between += u64::from(follows_refusal);
        } else {
            self.retries = self.retries << 1 | u32::from(refused);
        }
        if answer.retries > 0 && !refused {
            (self.accepted_between, self.refused_after_pause) = (0, 0);
            self.accepted_retry = answer.sequence;
        }
        let (since, resumed) = self.common_since.unwrap_or((self.newest, None));
        let resumed = resumed.or((!refused && answer.sequence > since).then_some(answer.sequence));
        self.common_since = (self.refused.count_ones() >= HEAVY / 2).then_some((since, resumed));
    }

    /// Whether calls are refused for what they ask: others are accepted, and no retry is.
    pub(super) fn follow_the_requests(&self) -> bool {
        let rounds = (self.accepted_between).min((self.retries.trailing_ones() / 2).into());
        self.refused_after_pause > 1 && rounds >= ONE_CALL.into()
    }

    /// Whether many retries in a row were refused, and no recent first attempt was.
    pub(super) fn are_of_retries_alone(&self) -> bool {
        self.retries.trailing_ones() >= HEAVY && self.first_attempts as u32 == 0
    }

    /// Whether 503s look like a limiter's. It refuses most calls, or among a few workers most
    /// retries. But it goes on accepting some, and refuses requests that are not bad in themselves.
    pub(super) fn suggest_a_limiter(&self) -> bool {
        let refuses_sound_calls = |resumed| {
            u64::from(self.first_attempts.trailing_zeros()) < self.newest - resumed
                || (resumed..self.newest).contains(&self.accepted_retry)
        };
        let resumed = self.common_since.and_then(|(_, resumed)| resumed);
        resumed.is_some_and(refuses_sound_calls)
            && (self.are_heavy() || self.retries.count_ones() >= HEAVY)
    }

    /// Whether refusals alternate with accepted calls too quickly to be outages.
    pub(super) fn alternate_quickly(&self, now: f64) -> bool {
        self.alternations_at(now) > FASTEST_FLAPPING
    }

    /// A count that decays with a time constant of one second is a rate per second.
    fn alternations_at(&self, now: f64) -> f64 {
        self.alternations * (self.last_alternation - now).min(0.0).exp()
    }

    /// How many of the latest calls in a row were refused.
    pub(super) fn run(&self) -> u32 {
        self.refused.trailing_ones()
    }

    /// The shortest run that the refusals before this one do not explain.
    fn unlikely_run(&self) -> u32 {
        let earlier = self.refused.unbounded_shr(self.run());
        let calls = (self.newest.saturating_add(1).min(128) - u64::from(self.run())) as f64;
        // A few refusals may understate how common they are, so two more are assumed.
        let share = match earlier.count_ones() {
            // A client that is refused from its first calls has no good record to set against it.
            0 if calls <= 1.0 => return 2,
            0 => USUAL_SHARE,
            seen => f64::from(seen + 2) / (calls + 3.0),
        };
        CHANCE.log(share).ceil() as u32
    }

    /// Whether the server is refusing every call, and not only one that it dislikes. `margin` is
    /// how many more refusals than an unlikely run it takes to say so.
    pub(super) fn are_shared(&self, margin: i32) -> bool {
        let in_run = !u128::MAX.unbounded_shl(self.run());
        let calls = (self.first_attempts & in_run).count_ones();
        let needed = self.unlikely_run().saturating_add_signed(margin).max(2);
        let only_call = self.newest == 0 && margin < 0;
        only_call || self.run() >= if calls > 1 { needed } else { needed + ONE_CALL }
    }

    /// Whether under a quarter of the last 128 calls were refused.
    pub(super) fn are_rare(&self) -> bool {
        self.refused.count_ones() < u128::BITS / 4
    }

    pub(super) fn are_heavy(&self) -> bool {
        (self.refused as u32).count_ones() >= HEAVY
    }

    /// Whether refusals are neither in a run nor heavy. Slow ones leave the latest calls looking
    /// accepted, so the answers must say so too.
    pub(super) fn are_scattered(&self) -> bool {
        self.run() <= 1 && !self.are_heavy() && self.answers.count_ones() < HEAVY
    }

    pub(super) fn has_accepted_a_retry(&self) -> bool {
        self.accepted_retry != 0
    }

    /// Whether so many calls in a row were refused that the server accepts none. Retries
    /// do not count, since a few bad requests can make any number.
    pub(super) fn are_total(&self) -> bool {
        self.first_attempts_in_a_row >= u128::BITS
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::Reply;
    use super::*;

    fn after(answers: impl IntoIterator<Item = (usize, bool)>) -> Refusals {
        let mut refusals = Refusals::default();
        for (sequence, refused) in answers {
            let answer = Answer {
                reply: [Reply::Accepted, Reply::Throttled][usize::from(refused)],
                sequence: sequence as u64,
                ..Answer::default()
            };
            refusals.record(&answer);
        }
        refusals
    }

    fn history() -> impl Strategy<Value = Vec<bool>> {
        prop::collection::vec(any::<bool>(), 1..300)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_order_of_the_answers_does_not_matter(answers in history().prop_flat_map(|h| Just(Vec::from_iter(h.into_iter().enumerate())).prop_shuffle())) {
            let mut sent = answers.clone();
            sent.sort_unstable();
            let (shuffled, in_order) = (after(answers), after(sent.clone()));
            let latest = || sent.iter().rev().map(|(_, refused)| *refused);
            prop_assert_eq!(shuffled.run() as usize, latest().take_while(|refused| *refused).count());
            prop_assert_eq!(shuffled.are_heavy(), latest().take(32).filter(|refused| *refused).count() >= HEAVY as usize);
            prop_assert_eq!(shuffled.are_shared(0), in_order.are_shared(0));
        }

        #[test]
        fn a_run_that_fills_the_record_is_a_quota_whatever_came_before(history in history()) {
            let run = [true; 128];
            prop_assert!(after(history.into_iter().chain(run).enumerate()).are_shared(0));
        }

        #[test]
        fn one_refusal_after_an_accepted_call_is_never_a_quota(history in history(), margin in -1..=1) {
            let refusals = after(history.into_iter().chain([false, true]).enumerate());
            prop_assert!(!refusals.are_shared(margin));
        }
    }
}
