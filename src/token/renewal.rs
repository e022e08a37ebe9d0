//! Which token to use and when to fetch another, as a plain value that is given the time.

use std::time::Duration;

use http::HeaderValue;
use tokio::time::Instant;

use crate::clock;

/// Renewal starts in the last quarter of a token's life, but no earlier than this before its end.
const RENEW_AHEAD: Duration = Duration::from_secs(300);
/// A token is not sent in the last tenth of its life, up to this long, as it may lapse on the way.
const IN_TRANSIT: Duration = Duration::from_secs(10);
/// However short its life, a token is kept this long.
const SHORTEST_USE: Duration = Duration::from_millis(100);

/// The pause after a failed fetch doubles from the first of these to the second.
const PAUSE: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(2));
/// A fetch that has not reported this long after its timeout is taken as lost, as when its runtime
/// is no longer polled.
const OVERDUE: Duration = Duration::from_secs(1);

/// Refusals may replace the token this many times in a burst.
const REPLACEMENTS_AT_ONCE: u32 = 3;
/// After that, they may replace it once in this time.
const REPLACEMENT_COST: Duration = Duration::from_secs(10);
/// The same, while the new tokens do get the refused requests through.
const USEFUL_REPLACEMENT_COST: Duration = Duration::from_secs(1);
/// How long new calls wait for a refused token's replacement. After that they use the old token,
/// since the refusal may have been about one route only.
const REPLACEMENT_WAIT: Duration = Duration::from_secs(2);

/// A token that is ready to send.
#[derive(Clone)]
pub(super) struct Issued {
    pub(super) header: HeaderValue,
    /// The serial number of the fetch that brought it.
    pub(super) serial: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Fetch {
    pub(super) serial: u64,
    pub(super) starts: Instant,
    /// Nobody waits for it any longer than this.
    pub(super) overdue: Instant,
}

/// What a call is to do for a token.
pub(super) enum Lookup {
    Use(Issued),
    Wait(Fetch),
    /// Wait until this time at most, and use this token if no better one has come.
    WaitOrUse(Fetch, Instant, Issued),
}

struct Held {
    token: Issued,
    renew_at: Instant,
    usable_until: Instant,
    is_refused: bool,
    /// It replaced a refused token, and has not yet been seen to do better.
    is_unproven: bool,
}

pub(super) struct Renewal {
    held: Option<Held>,
    fetch: Option<Fetch>,
    /// The fetch has been decided on, and nobody has taken it to run.
    is_unstarted: bool,
    fetches: u64,
    /// How many fetches in a row have failed, and when the next may start.
    failures: Option<(u32, Instant)>,
    /// Rate-limits replacements: each moves this time `REPLACEMENT_COST` further into the future.
    paid_off: Option<Instant>,
}

impl Renewal {
    pub(super) const fn new() -> Self {
        Self {
            held: None,
            fetch: None,
            is_unstarted: false,
            fetches: 0,
            failures: None,
            paid_off: None,
        }
    }

    /// `timeout` is how long a fetch may take.
    pub(super) fn lookup(&mut self, now: Instant, timeout: Duration) -> Lookup {
        let Some(held) = self.held.as_ref().filter(|held| now < held.usable_until) else {
            return Lookup::Wait(self.fetch(now, timeout));
        };
        let (token, is_refused) = (held.token.clone(), held.is_refused);
        if now >= held.renew_at {
            self.fetch(now, timeout);
        }
        match self.fetch {
            Some(fetch)
                if is_refused
                    && self.failures.is_none()
                    && now < fetch.starts + REPLACEMENT_WAIT =>
            {
                Lookup::WaitOrUse(fetch, fetch.starts + REPLACEMENT_WAIT, token)
            }
            _ => Lookup::Use(token),
        }
    }

    /// The server refused this token. `None` if there is to be no other for now.
    pub(super) fn refused(
        &mut self,
        serial: u64,
        now: Instant,
        timeout: Duration,
    ) -> Option<Lookup> {
        let is_current = |held: &&mut Held| held.token.serial == serial && now < held.usable_until;
        let Some(held) = self.held.as_mut().filter(is_current) else {
            return Some(self.lookup(now, timeout));
        };
        let credit = REPLACEMENT_COST * (REPLACEMENTS_AT_ONCE - 1);
        if self.fetch.is_none() && self.paid_off.is_some_and(|time| time > now + credit) {
            return None;
        }
        held.is_refused = true;
        Some(Lookup::Wait(self.fetch(now, timeout)))
    }

    /// This token got a request through that an earlier one did not.
    pub(super) fn helped(&mut self, serial: u64) {
        if let (Some(held), Some(paid_off)) = (&mut self.held, &mut self.paid_off)
            && held.token.serial == serial
            && std::mem::take(&mut held.is_unproven)
        {
            *paid_off -= REPLACEMENT_COST - USEFUL_REPLACEMENT_COST;
        }
    }

    /// The fetch that is under way, or else a new one.
    fn fetch(&mut self, now: Instant, timeout: Duration) -> Fetch {
        if let Some(fetch) = self.fetch.filter(|fetch| now < fetch.overdue) {
            return fetch;
        }
        let starts = self.failures.map_or(now, |(_, next)| next.max(now));
        (self.fetches, self.is_unstarted) = (self.fetches + 1, true);
        *self.fetch.insert(Fetch {
            serial: self.fetches,
            starts,
            overdue: clock::after(starts, timeout) + OVERDUE,
        })
    }

    /// A fetch that the caller must now run.
    pub(super) fn take_unstarted(&mut self) -> Option<Fetch> {
        self.fetch
            .filter(|_| std::mem::take(&mut self.is_unstarted))
    }

    pub(super) fn fetched(&mut self, token: Issued, lifetime: Option<Duration>, now: Instant) {
        let Some(fetch) = self.fetch.take_if(|fetch| fetch.serial == token.serial) else {
            return;
        };
        let is_unproven = self.held.as_ref().is_some_and(|held| held.is_refused);
        if is_unproven {
            self.paid_off =
                Some(self.paid_off.map_or(now, |time| time.max(now)) + REPLACEMENT_COST);
        }
        // Its life may have begun at any time during the fetch.
        let life = lifetime.unwrap_or(clock::FOREVER);
        let before_end = |margin| clock::after(fetch.starts, life - margin).max(now + SHORTEST_USE);
        self.failures = None;
        self.held = Some(Held {
            token,
            renew_at: before_end(RENEW_AHEAD.min(life / 4)),
            usable_until: before_end(IN_TRANSIT.min(life / 10)),
            is_refused: false,
            is_unproven,
        });
    }

    /// `draw` is a random number in `0..1`, which keeps the processes of a fleet out of step.
    pub(super) fn failed(&mut self, serial: u64, now: Instant, draw: f64) {
        if self.fetch.take_if(|fetch| fetch.serial == serial).is_some() {
            let earlier = self.failures.map_or(0, |(count, _)| count);
            let pause = PAUSE
                .0
                .saturating_mul(2u32.saturating_pow(earlier))
                .min(PAUSE.1);
            let next = now + clock::scale(pause, 1.0 - draw / 2.0);
            self.failures = Some((earlier.saturating_add(1), next));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(30);

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Each step is a wait, whether the server refuses the call, and whether a new token helps.
        #[test]
        fn no_server_can_cause_a_storm_of_fetches(
            steps in prop::collection::vec((0..300u64, any::<bool>(), any::<bool>()), 0..400),
            ever_helps: bool,
        ) {
            let (mut renewal, start) = (Renewal::new(), Instant::now());
            let mut now = start;
            let token = |renewal: &mut Renewal, lookup, now| match lookup {
                Lookup::Use(token) => token.serial,
                Lookup::Wait(Fetch { serial, .. }) | Lookup::WaitOrUse(Fetch { serial, .. }, ..) => {
                    assert!(renewal.take_unstarted().is_some());
                    let header = HeaderValue::from_static("Bearer a");
                    renewal.fetched(Issued { header, serial }, None, now);
                    serial
                }
            };
            for (wait, refuses, helps) in steps {
                now += Duration::from_millis(wait);
                let lookup = renewal.lookup(now, TIMEOUT);
                let sent = token(&mut renewal, lookup, now);
                if let Some(lookup) = refuses.then(|| renewal.refused(sent, now, TIMEOUT)).flatten() {
                    let sent_again = token(&mut renewal, lookup, now);
                    prop_assert!(sent_again > sent);
                    if helps && ever_helps {
                        renewal.helped(sent_again);
                    }
                }
                let seconds = (now - start).as_secs();
                let allowed = if ever_helps { 21 + seconds } else { 3 + seconds / 10 };
                prop_assert!(renewal.fetches <= 1 + allowed);
            }
        }

        #[test]
        fn a_token_is_renewed_before_it_is_last_used_and_never_used_past_its_life(
            life in prop_oneof![100..100_000_000u64, Just(u64::MAX)],
        ) {
            let (mut renewal, now) = (Renewal::new(), Instant::now());
            let (life, header) = (Duration::from_millis(life), HeaderValue::from_static("Bearer a"));
            let serial = renewal.fetch(now, TIMEOUT).serial;
            renewal.fetched(Issued { header, serial }, Some(life), now);
            let held = renewal.held.unwrap();
            prop_assert!(now < held.renew_at && held.renew_at <= held.usable_until);
            prop_assert!(held.usable_until - now <= life);
        }
    }
}
