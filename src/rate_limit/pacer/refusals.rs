//! Tells a spent quota from refusals that have nothing to do with rate.

use super::Answer;

/// A run of refusals is put down to a quota if chance would give one this seldom.
const CHANCE: f64 = 2e-6;
/// The share of stray refusals that is assumed before any has been seen.
const USUAL_SHARE: f64 = 0.01;
/// A run this long is a quota, however common refusals are.
const LONGEST_RUN: u32 = 10;

/// Which of the latest calls were refused, in the order that they were sent. A call that is still
/// in flight counts as accepted, since a refusal comes sooner than an answer.
#[derive(Debug, Default)]
pub(super) struct Refusals {
    /// The latest call that has been answered, which the lowest bits stand for.
    newest: u64,
    refused: u128,
    first_attempts: u128,
}

impl Refusals {
    pub(super) fn record(&mut self, answer: &Answer, refused: bool) {
        let shift = |bits: u128, by: u64| bits.unbounded_shl(by.try_into().unwrap_or(u32::MAX));
        let newer_by = answer.sequence.saturating_sub(self.newest);
        self.newest += newer_by;
        let bit = shift(refused.into(), self.newest - answer.sequence);
        self.refused = shift(self.refused, newer_by) | bit;
        self.first_attempts = shift(self.first_attempts, newer_by);
        if answer.retries == 0 {
            self.first_attempts |= bit;
        }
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
        (CHANCE.log(share).ceil() as u32).min(LONGEST_RUN)
    }

    /// Whether the server is refusing every call, and not only one that it dislikes. `margin` is
    /// how many more refusals than an unlikely run it takes to say so.
    pub(super) fn are_shared(&self, margin: i32) -> bool {
        let in_run = !u128::MAX.unbounded_shl(self.run());
        let calls = (self.first_attempts & in_run).count_ones();
        let needed = self.unlikely_run().saturating_add_signed(margin).max(2);
        let only_call = self.newest == 0 && margin < 0;
        only_call || self.run() >= if calls > 1 { needed } else { needed + 3 }
    }

    /// Whether five in eight of the last 32 were refused, which three strays in ten seldom reach.
    pub(super) fn are_heavy(&self) -> bool {
        (self.refused as u32).count_ones() >= 20
    }
}
