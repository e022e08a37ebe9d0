//! Bounds extra attempts by what a dependency's successes have earned.

use std::sync::Arc;

use tokio::time::Instant;

use crate::check;
use crate::state::{Evictable, Keyed, Summarize, Summarized};

/// How many extra attempts a dependency may be sent.
///
/// Each extra attempt spends a token. Tokens start at the reserve and never exceed it; successes
/// earn them back, and so does time, slowly. An outage therefore costs the upstream little more
/// than the reserve, however many calls fail. First attempts are never held back.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Budget {
    per_success: f64,
    reserve: f64,
    per_second: f64,
}

impl Budget {
    /// Each success earns `per_success` tokens, up to `reserve`, and each second earns one.
    ///
    /// # Panics
    ///
    /// If `per_success` is negative or not finite, or `reserve` is zero.
    #[track_caller]
    pub fn new(per_success: f64, reserve: u32) -> Self {
        Self {
            per_success: check::setting("per_success", check::non_negative(per_success)),
            reserve: check::setting("reserve", check::positive(reserve)).into(),
            per_second: 1.0,
        }
    }

    /// A budget that never runs out.
    pub fn unlimited() -> Self {
        Self {
            per_success: 0.0,
            reserve: f64::INFINITY,
            per_second: f64::MAX,
        }
    }

    /// Sets the tokens that time alone earns.
    ///
    /// # Panics
    ///
    /// If `tokens` is negative or not finite.
    #[track_caller]
    pub fn per_second(mut self, tokens: f64) -> Self {
        self.per_second = check::setting("per_second", check::non_negative(tokens));
        self
    }
}

/// The default for retries: half a token per success, and a reserve of 100.
impl Default for Budget {
    fn default() -> Self {
        Self::new(0.5, 100)
    }
}

/// The tokens that are missing from a full reserve, so that no account means a full one.
struct Account {
    spent: f64,
    at: Instant,
}

impl Account {
    fn withdraw(&mut self, budget: &Budget, now: Instant) -> bool {
        self.earn((now - self.at).as_secs_f64() * budget.per_second);
        self.at = self.at.max(now);
        let affordable = self.spent + 1.0 <= budget.reserve;
        if affordable {
            self.spent += 1.0;
        }
        affordable
    }

    fn earn(&mut self, tokens: f64) {
        self.spent = (self.spent - tokens).max(0.0);
    }
}

const FULL: u64 = 0;

impl Summarize for Account {
    fn summary(&self) -> u64 {
        u64::from(self.spent > 0.0)
    }
}

impl Evictable for Summarized<Account> {
    fn is_at_rest(&self, _: Instant) -> bool {
        self.summary() == FULL
    }
}

/// One [`Budget`] for each dependency.
#[derive(Clone, Debug)]
pub(crate) struct Accounts {
    pub(crate) budget: Budget,
    accounts: Arc<Keyed<Summarized<Account>>>,
}

impl Accounts {
    pub(crate) fn new(budget: Budget) -> Self {
        Self {
            budget,
            accounts: Arc::default(),
        }
    }

    #[inline]
    pub(crate) fn record_success(&self, dependency: u64) {
        if let Some(account) = self
            .accounts
            .get(dependency)
            .filter(|account| account.summary() != FULL)
        {
            account.update(|account| account.earn(self.budget.per_success));
        }
    }

    pub(crate) fn withdraw(&self, dependency: u64, now: Instant) -> bool {
        let account = self.accounts.get_or_insert(dependency, now, || {
            Summarized::new(Account {
                spent: 0.0,
                at: now,
            })
        });
        account.update(|account| account.withdraw(&self.budget, now))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn spending_never_outruns_earning(steps in prop::collection::vec((any::<bool>(), 0..200u64), 0..400), reserve in 1..20u32) {
            let accounts = Accounts::new(Budget::new(0.2, reserve));
            let start = Instant::now();
            let (mut now, mut successes, mut asked, mut granted) = (start, 0, 0, 0);
            for (success, millis) in steps {
                now += Duration::from_millis(millis);
                if success {
                    successes += 1;
                    accounts.record_success(1);
                } else {
                    asked += 1;
                    granted += u32::from(accounts.withdraw(1, now));
                }
            }
            let earned = f64::from(reserve) + 0.2 * f64::from(successes) + (now - start).as_secs_f64();
            prop_assert!(f64::from(granted) <= earned + 1e-6);
            prop_assert!(granted >= asked.min(reserve));
        }
    }
}
