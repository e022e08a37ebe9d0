//! Gives a call its time limits. The attempt enforces them, so that one timer serves them all.

use std::borrow::Borrow;
use std::time::Duration;

use tower_service::Service;

use super::layer::TimeoutLayer;
use crate::call::{self, Call, Limit, Limits, Outgoing, Reached};
use crate::clock;
use crate::policy::RequestPolicy;
use crate::service::{Next, always_ready};

#[derive(Clone)]
pub(crate) struct TimeoutService<P, S> {
    pub(crate) timeout: P,
    pub(crate) inner: S,
}

impl<P: Borrow<TimeoutLayer>, S: Next<B>, B> Service<Outgoing<B>> for TimeoutService<P, S> {
    always_ready!(S::Body);
    type Future = S::Future;

    #[inline(always)]
    fn call(&mut self, request: Outgoing<B>) -> S::Future {
        let timeout = self.timeout.borrow();
        call::with(|call| match timeout.limits == Limits::NONE {
            // A deadline-only layer goes above the retries and cannot time one attempt, so it
            // ignores the request's own limits.
            true => timeout.prepare(call, None),
            false => {
                call.enforces.add(Reached::LIMITS);
                timeout.prepare(call, request.head.extensions.get());
            }
        });
        self.inner.call(request)
    }
}

impl TimeoutLayer {
    #[inline]
    pub(crate) fn prepare(&self, call: &mut Call, policy: Option<&RequestPolicy>) {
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
        if call.request.grpc {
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
