//! Bounds extra attempts by what a dependency's successes have earned.

use std::sync::Arc;

use tokio::time::Instant;

use crate::check;
use crate::state::{Counters, Evictable, Keyed, Summarize, Summarized};

/// How many extra attempts a dependency may be sent.
///
/// Each extra attempt spends a token. Tokens start at the reserve and never exceed it; successes
/// earn them back, and so does time, slowly. Calls under way lend to the retry budget, each twice
/// what its success will earn, so that quick failures cannot spend it before slow successes
/// arrive. A long outage therefore costs the upstream little more than the reserve, however many
/// calls fail. First attempts are never held back.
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

/// The tokens that are missing from a full reserve.
struct Spent {
    tokens: f64,
    at: Instant,
}

impl Summarize for Spent {
    fn summary(&self) -> u64 {
        u64::from(self.tokens > 0.0)
    }
}

/// Calls that lent tokens and then failed leave the budget overdrawn, and each success cancels this
/// share of that. A large burst that met an outage would otherwise leave no retries for thousands of calls.
const FORGIVEN: f64 = 0.01;

const STARTED: usize = 0;
const ENDED: usize = 1;

struct Account {
    spent: Summarized<Spent>,
    calls: Counters<2>,
}

impl Evictable for Account {
    fn is_at_rest(&self, _: Instant) -> bool {
        self.spent.summary() == 0
    }
}

/// One [`Budget`] for each dependency.
#[derive(Clone, Debug)]
pub(crate) struct Accounts {
    pub(crate) budget: Budget,
    accounts: Arc<Keyed<Account>>,
}

impl Accounts {
    pub(crate) fn new(budget: Budget) -> Self {
        Self {
            budget,
            accounts: Arc::default(),
        }
    }

    /// One dependency's budget, for the length of a call.
    #[inline]
    pub(crate) fn of(&self, dependency: u64, now: Instant) -> CallBudget {
        let account = self.accounts.get_or_insert(dependency, now, || Account {
            spent: Summarized::new(Spent {
                tokens: 0.0,
                at: now,
            }),
            calls: Counters::default(),
        });
        CallBudget {
            budget: self.budget,
            account: account.into_owned(),
            lends: false,
        }
    }
}

pub(crate) struct CallBudget {
    budget: Budget,
    account: Arc<Account>,
    lends: bool,
}

impl CallBudget {
    /// Lends to the budget until this is dropped.
    #[inline]
    pub(crate) fn lending(mut self) -> Self {
        self.account.calls.increment(STARTED);
        self.lends = true;
        self
    }

    #[inline]
    pub(crate) fn record_success(&self) {
        if self.account.spent.summary() != 0 {
            let limit = self.limit();
            let mut spent = self.account.spent.lock();
            let forgiven = (spent.tokens - limit).max(0.0) * FORGIVEN;
            spent.tokens = (spent.tokens - forgiven - self.budget.per_success).max(0.0);
        }
    }

    /// A retry that succeeds on borrowed tokens also pays back what its call had lent.
    pub(crate) fn record_recovery(&self) {
        if self.account.spent.lock().tokens > self.budget.reserve {
            self.record_success();
        }
        self.record_success();
    }

    /// How many other calls to the dependency are under way.
    pub(crate) fn other_calls(&self) -> u64 {
        let [started, ended] = self.account.calls.read();
        started.saturating_sub(ended + 1)
    }

    /// The reserve, and what the other calls under way lend.
    fn limit(&self) -> f64 {
        self.budget.reserve + 2.0 * self.budget.per_success * self.other_calls() as f64
    }

    /// Takes a token, unless more than `share` of the budget would then be spent.
    pub(crate) fn withdraw(&self, share: f64, now: Instant) -> bool {
        let limit = self.limit();
        let mut spent = self.account.spent.lock();
        let earned = (now - spent.at).as_secs_f64() * self.budget.per_second;
        (spent.tokens, spent.at) = ((spent.tokens - earned).max(0.0), spent.at.max(now));
        let affordable = spent.tokens + 1.0 <= limit * share;
        spent.tokens += f64::from(affordable);
        affordable
    }
}

impl Drop for CallBudget {
    #[inline]
    fn drop(&mut self) {
        if self.lends {
            self.account.calls.increment(ENDED);
        }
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
                    accounts.of(1, now).record_success();
                } else {
                    asked += 1;
                    granted += u32::from(accounts.of(1, now).lending().withdraw(1.0, now));
                }
            }
            let earned = f64::from(reserve) + 0.2 * f64::from(successes) + (now - start).as_secs_f64();
            prop_assert!(f64::from(granted) <= earned + 1e-6);
            prop_assert!(granted >= asked.min(reserve));
        }
    }
}
