//! Works out whether a reset that is a bare number counts seconds or milliseconds.

use super::{LONGEST_PAUSE, REACTION};

/// Small numbers are seconds. A large one is taken for milliseconds until it is seen to count down
/// with the clock, because being early costs a refusal and being late costs minutes.
#[derive(Debug, Default)]
pub(super) struct ResetUnit {
    seen_large: bool,
    keeps_time: bool,
    /// An earlier number, and when it came.
    mark: Option<(f64, f64)>,
}

impl ResetUnit {
    pub(super) fn seconds(&mut self, number: f64, now: f64) -> f64 {
        let (marked, at) = *self.mark.get_or_insert((number, now));
        if now - at >= REACTION {
            self.keeps_time |= (marked - number - (now - at)).abs() <= REACTION / 2.0;
            self.mark = Some((number, now));
        }
        self.seen_large |= number > LONGEST_PAUSE;
        if self.seen_large && !self.keeps_time {
            number / 1000.0
        } else {
            number
        }
    }
}
