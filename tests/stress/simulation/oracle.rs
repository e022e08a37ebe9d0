//! The promises, judged only from what the upstream and the caller saw.

use std::time::Duration;

use http::Method;
use tokio::time::Instant;
use tower_steady::StopReason;

use super::caller::Ending;
use super::plan::{Answer, Plan, Step};
use super::stack::Settings;
use super::upstream::Attempt;

#[derive(Debug)]
pub struct Evidence<'a> {
    pub settings: &'a Settings,
    pub plan: &'a Plan,
    pub attempts: &'a [Attempt],
    pub ending: &'a Ending,
    /// How late the clock may let things happen.
    pub slack: Duration,
}

impl Evidence<'_> {
    pub fn broken_promise(&self) -> Option<&'static str> {
        let promises = [
            ("no unsafe repeat", self.repeats_are_safe()),
            ("attempts are bounded", self.attempts_are_bounded()),
            ("a retry is the same request", self.requests_are_the_same()),
            ("nothing is early", self.nothing_is_early()),
            ("nothing is past the deadline", self.nothing_is_late()),
            ("nothing waits for ever", !self.ending.hung),
            ("the answer is real", self.answer_is_real()),
            ("the answer is the last", self.answer_is_the_last()),
            ("the report is true", self.report_is_true()),
            ("errors hold no secret", self.errors_hold_no_secret()),
        ];
        promises
            .iter()
            .find(|(_, kept)| !kept)
            .map(|(name, _)| *name)
    }

    /// Each attempt with the step that answered it, if one did.
    fn answered(&self) -> impl Iterator<Item = (&Attempt, Option<&Step>)> {
        (self.attempts.iter().enumerate())
            .map(|(number, attempt)| (attempt, attempt.answered.map(|_| self.plan.step(number))))
    }

    fn repeats_are_safe(&self) -> bool {
        let harmless =
            self.plan.repeatable || ![Method::POST, Method::PATCH].contains(&self.plan.method);
        let invites = |step: &Step| match step.answer {
            Answer::Refuse | Answer::Status(425 | 429) => true,
            _ => step.should_retry == Some(true),
        };
        self.attempts.iter().enumerate().all(|(number, attempt)| {
            let keyed = self.settings.keys && attempt.head.headers.contains_key("idempotency-key");
            // Neither the backup nor another member has seen the key.
            let honoured = |earlier: &Attempt| {
                let is_known = earlier.member == attempt.member || self.settings.members_share_keys;
                keyed && !attempt.on_backup && is_known
            };
            let is_safe_after = |(earlier, step): (&Attempt, Option<&Step>)| {
                honoured(earlier)
                    || step.is_some_and(invites) && earlier.answered.unwrap().1 <= number
            };
            harmless || self.answered().take(number).all(is_safe_after)
        })
    }

    fn attempts_are_bounded(&self) -> bool {
        let throttled = |step: &Step| match step.answer {
            Answer::Status(429) | Answer::Grpc(8) | Answer::Redirect { throttled: true } => true,
            // A stack that follows the server takes a run of these for a limiter's refusals.
            Answer::Status(503) => self.settings.follows_server,
            _ => false,
        };
        let free = self
            .answered()
            .filter(|(_, step)| step.is_some_and(throttled));
        let free = free.take(self.settings.max_throttled_retries as usize);
        let rounds = 1 + self.settings.max_retries as usize + free.count();
        let each = 1 + usize::from(self.settings.hedge_after.is_some());
        let moves = self.settings.members.map_or(1, |_| 8);
        let most = match self.plan.never_retry {
            true => 1,
            false => rounds * each * moves + usize::from(self.settings.fails_over),
        };
        self.attempts.len() <= most
    }

    fn requests_are_the_same(&self) -> bool {
        fn lasting(attempt: &Attempt) -> impl PartialEq {
            let head = &attempt.head;
            let mut headers: Vec<_> = (head.headers.iter())
                .filter(|(name, _)| !name.as_str().starts_with("grpc-"))
                .map(|(name, value)| (name.as_str(), value, value.is_sensitive()))
                .collect();
            headers.sort_by_key(|(name, ..)| *name);
            (&head.method, &head.uri, headers)
        }
        self.attempts.iter().all(|attempt| {
            // The backup is not given the credentials.
            let same_head = attempt.on_backup || lasting(attempt) == lasting(&self.attempts[0]);
            same_head && self.plan.upload.explains(&attempt.upload)
        })
    }

    fn nothing_is_early(&self) -> bool {
        self.answered().all(|(attempt, step)| {
            let Some(((at, arrived), delay)) =
                attempt.answered.zip(step.and_then(|step| step.delay))
            else {
                return true;
            };
            let mut later = self.attempts[arrived..].iter();
            later.all(|later| {
                later.on_backup || later.member != attempt.member || later.at >= at + delay
            })
        })
    }

    fn deadline(&self) -> Option<Instant> {
        let limits = self.settings.deadline.into_iter().chain(self.plan.deadline);
        limits.min().map(|limit| self.ending.started + limit)
    }

    fn nothing_is_late(&self) -> bool {
        self.deadline().is_none_or(|deadline| {
            let limit = deadline + self.slack;
            self.ending.ended <= limit && self.attempts.iter().all(|attempt| attempt.at < limit)
        })
    }

    /// The number of the attempt whose response the caller got.
    fn delivered(&self) -> Option<usize> {
        let head = self.ending.result.as_ref()?.0.as_ref().ok()?;
        head.headers.get("x-attempt")?.to_str().ok()?.parse().ok()
    }

    fn answer_is_real(&self) -> bool {
        let Some((Ok(head), report)) = &self.ending.result else {
            return true;
        };
        let Some(step) = self.delivered().map(|number| self.plan.step(number)) else {
            return self.settings.falls_back && report.stop_reason() == StopReason::FellBack;
        };
        let status = match step.answer {
            Answer::Redirect { .. } => return matches!(head.status.as_u16(), 303 | 429),
            Answer::Status(status) => status,
            _ => 200,
        };
        head.status == status && step.body.explains(&self.ending.download)
    }

    fn answer_is_the_last(&self) -> bool {
        let responded = |step: &Step| matches!(step.answer, Answer::Status(_) | Answer::Grpc(_));
        // A hedge may lose to an earlier attempt, and a fallback replaces a failure.
        let in_order = self.settings.hedge_after.is_none() && !self.settings.falls_back;
        // Of its members' refusals, a pool gives the one that allows the soonest retry.
        let is_refusal = |step: &Step| matches!(step.answer, Answer::Status(425 | 429));
        let last_step = self.answered().last().and_then(|(_, step)| step);
        let in_order =
            in_order && !(self.settings.members > Some(1) && last_step.is_some_and(is_refusal));
        let last_responded = self
            .answered()
            .last()
            .and_then(|(_, step)| step)
            .is_some_and(responded);
        match &self.ending.result {
            Some(_) if in_order && last_responded => {
                self.delivered() == Some(self.attempts.len() - 1)
            }
            _ => true,
        }
    }

    fn report_is_true(&self) -> bool {
        let Some((_, report)) = &self.ending.result else {
            return true;
        };
        let answers = || {
            self.answered()
                .map(|(_, step)| step.map(|step| step.answer))
        };
        let never_arrived = answers().all(|answer| answer == Some(Answer::Refuse));
        let declined = |answer| {
            match answer {
                Some(Answer::Refuse | Answer::Status(425 | 429)) => true,
                // A safe method has no effect to report.
                Some(Answer::Redirect { .. }) => self.plan.method.is_safe(),
                _ => false,
            }
        };
        let first_key = self
            .attempts
            .first()
            .map(|first| first.head.headers.get("idempotency-key"));
        let right_key = match (report.idempotency_key(), first_key) {
            (Some(reported), Some(sent)) if !self.attempts[0].on_backup => Some(reported) == sent,
            _ => true,
        };
        // A separate hedge layer cannot see whether the loser had left the queues below it.
        let may_overstate = self.settings.by_hand && self.settings.hedge_after.is_some();
        let (reported, real) = (report.attempts() as usize, self.attempts.len());
        // Nor can any hedge layer see how many members of a pool the loser had tried.
        let is_unknown = self.settings.members.is_some() && self.settings.hedge_after.is_some();
        let right_count = reported == real || (may_overstate && reported > real) || is_unknown;
        let right_doubt = match report.may_have_been_processed() {
            true => !never_arrived || reported > real,
            false => answers().all(declined),
        };
        right_count && right_doubt && right_key
    }

    fn errors_hold_no_secret(&self) -> bool {
        let Some((Err(error), report)) = &self.ending.result else {
            return true;
        };
        !format!("{error} {error:?} {report:?}").contains("secret")
    }
}

/// Whether `arrivals`, in order, fit a token bucket in every span that starts at one of `starts`.
pub fn within_rate(arrivals: &[Instant], starts: &[Instant], (rate, burst): (u32, u32)) -> bool {
    // A fast limiter makes up for late timers with 5 ms' worth of tokens.
    let catch_up = if rate > 10 { 0.005 } else { 0.0 };
    starts.iter().all(|&start| {
        let since = arrivals.iter().filter(|&&at| at >= start);
        since.zip(1..).all(|(&at, count)| {
            let earned = ((at - start).as_secs_f64() + catch_up) * f64::from(rate);
            f64::from(count) <= f64::from(burst) + earned + 1e-6
        })
    })
}
