use std::time::Duration;

use crate::clock;
use crate::pipeline::{
    Call, Inner, Limit, Limits, Next, Outbound, Outcome, Pipeline, Shared, Upstream, middleware,
};
use crate::policy::{Deadline, RequestPolicy};

/// Ends calls that take too long, with an error that names the [`Phase`](crate::Phase).
///
/// Put it below retry and the circuit breaker, so that each attempt is timed and the breaker sees
/// it fail. For a deadline over all attempts, add [`whole_call`](Self::whole_call) at the top.
#[derive(Clone, Debug)]
#[must_use]
pub struct TimeoutLayer {
    pub(crate) limits: Limits,
    deadline: Option<Duration>,
    shared: Shared,
}

impl TimeoutLayer {
    /// Limits each attempt to `attempt_timeout`, with the default idle and stall limits.
    pub fn new(attempt_timeout: Duration) -> Self {
        Self::default().attempt_timeout(attempt_timeout)
    }

    /// Sets a deadline and no other limit.
    pub fn whole_call(deadline: Duration) -> Self {
        Self {
            limits: Limits::NONE,
            ..Self::default()
        }
        .deadline(deadline)
    }

    /// Defaults for another kind of upstream.
    pub(crate) fn with_defaults(attempt: Duration, idle: Duration) -> Self {
        let limits = Limits {
            attempt: Limit::Default(attempt),
            idle: Limit::Default(idle),
            upload_stall: Limit::Default(Duration::from_secs(60)),
        };
        Self {
            limits,
            deadline: None,
            shared: Shared::default(),
        }
    }

    /// Limits the wait for the response head, counted from the end of a streamed upload. The wait
    /// for the inner service to be ready gets the same limit, separately.
    pub fn attempt_timeout(mut self, limit: Duration) -> Self {
        self.limits.attempt = Limit::Set(limit);
        self
    }

    /// Limits everything below this layer: queues, attempts, waits and the response body.
    pub fn deadline(mut self, limit: Duration) -> Self {
        self.deadline = Some(limit);
        self
    }

    /// Limits silence in the response body. Time counts only while the reader waits for the server.
    pub fn idle_timeout(mut self, limit: Duration) -> Self {
        self.limits.idle = Limit::Set(limit);
        self
    }

    /// Limits how long a streamed upload may make no progress.
    pub fn upload_stall_timeout(mut self, limit: Duration) -> Self {
        self.limits.upload_stall = Limit::Set(limit);
        self
    }

    /// Gives the call its limits. The attempt itself enforces them, so one timer serves them all.
    #[inline]
    pub(crate) fn prepare(&self, call: &mut Call<'_>, policy: Option<&RequestPolicy>) {
        if let Some(own) = self.deadline.map(|limit| clock::after(call.started, limit))
            && call.deadline.is_none_or(|given| own <= given)
        {
            (call.deadline, call.context.deadline_is_policy) = (Some(own), true);
        }
        call.limits = self.limits;
        let Limits {
            attempt,
            upload_stall,
            idle,
        } = &mut call.limits;
        if call.asked.grpc {
            drop_default(idle);
            drop_default(upload_stall);
            if call.deadline.is_some() {
                drop_default(attempt);
            }
        }
        if let Some(policy) = policy {
            if policy.lifts_default_limits {
                drop_default(attempt);
                drop_default(idle);
                drop_default(upload_stall);
            }
            replace(attempt, policy.attempt_timeout);
            replace(idle, policy.idle_timeout);
            replace(upload_stall, policy.upload_stall_timeout);
        }
    }
}

fn drop_default(limit: &mut Limit) {
    if let Limit::Default(_) = limit {
        *limit = Limit::Off;
    }
}

fn replace(limit: &mut Limit, with: Option<Duration>) {
    if let Some(with) = with {
        *limit = Limit::Set(with);
    }
}

/// 30 s for an attempt, and 60 s for an idle response body or a stalled upload.
impl Default for TimeoutLayer {
    fn default() -> Self {
        Self::with_defaults(Duration::from_secs(30), Duration::from_secs(60))
    }
}

impl Pipeline for TimeoutLayer {
    fn shared(&self) -> &Shared {
        &self.shared
    }

    fn has_time_limits(&self) -> bool {
        self.limits != Limits::NONE
    }

    async fn serve<B: Send + 'static, S: Inner<B>>(
        &self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
        inner: &mut S,
    ) -> Outcome<S::Body> {
        // A layer that only sets a deadline sits above the retries, where no attempt can be timed.
        self.prepare(
            call,
            request.policy().filter(|_| self.limits != Limits::NONE),
        );
        if let Some(deadline) = call.deadline.filter(|_| self.deadline.is_some()) {
            request.head_mut().extensions.insert(Deadline::at(deadline));
        }
        Upstream::new(inner, &self.shared.classifier)
            .send(call, request)
            .await
    }
}

middleware!(TimeoutLayer => Timeout, replayed);
