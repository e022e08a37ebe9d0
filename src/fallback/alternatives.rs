//! Tries the alternatives in order.

use std::fmt;
use std::sync::Arc;

use http::{Method, Response, StatusCode, Uri};
use tokio::time::Instant;
use tower_service::Service;

use super::failover::Failover;
use crate::body::{Body, ResponseBody};
use crate::call::{
    self, Call, CallResult, FinalCheck, Outcome, Outgoing, RequestCopy, Resource, cause_of,
    report_of,
};
use crate::classify::{Health, Verdict};
use crate::error::{BoxError, ErrorKind};
use crate::grpc;
use crate::report::StopReason;
use crate::service::Attempt;
use crate::state::shutdown;
use crate::telemetry::{Cause, EventKind};

pub(super) type Respond = Arc<dyn Fn(&Failure<'_>) -> Option<Response<Body>> + Send + Sync>;

/// A call that no service could answer.
pub struct Failure<'a> {
    call: &'a Call,
    cause: Cause,
}

impl Failure<'_> {
    /// How the last attempt failed.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// Whether any service may have acted on the request.
    pub fn may_have_been_processed(&self) -> bool {
        self.call.attempts.processed
    }

    /// The method of the request.
    pub fn method(&self) -> &Method {
        &self.call.request.method
    }

    /// The URI of the request, as the caller gave it.
    pub fn uri(&self) -> &Uri {
        self.call.dependency.uri()
    }
}

impl fmt::Debug for Failure<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failure")
            .field("cause", &self.cause)
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Default)]
pub(crate) struct Alternatives {
    pub(super) services: Arc<Vec<Failover>>,
    pub(super) respond: Option<Respond>,
}

impl Alternatives {
    /// Tries the failover services and then the fallback response. `last` is the primary's outcome.
    pub(super) async fn replace<B, R>(
        self,
        copy: Option<RequestCopy<B>>,
        mut last: Outcome<R>,
    ) -> CallResult<R>
    where
        R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        if let Some(copy) = copy {
            last = self.fail_over(copy, last).await;
        }
        call::with(|call| {
            let cause = cause_of(&last.result);
            let respond = self.respond.as_ref().filter(|_| is_unavailable(&last));
            let Some(mut response) = respond.and_then(|respond| respond(&Failure { call, cause }))
            else {
                return last.pass_up(call);
            };
            Resource::mark_unknown(&mut response);
            (call.stop, call.verdict) = (Some(StopReason::FellBack), Verdict::success());
            Ok(response.map(|body| ResponseBody::boxed(body, call.request.grpc)))
        })
    }

    async fn fail_over<B, R>(&self, mut copy: RequestCopy<B>, mut last: Outcome<R>) -> Outcome<R>
    where
        R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let (deadline, grpc) = call::with(|call| {
            // No alternative has seen the key, and nobody has said that it honours one.
            (call.request.keyed, call.key_header) = (false, None);
            (call.classifier, call.reports_attempts, call.quota_settings) = (None, None, None);
            (call.defers_limits, call.final_check) = (true, FinalCheck::None);
            (call.deadline, call.request.grpc)
        });
        let mut is_refused = false;
        for (index, alternative) in self.services.iter().enumerate() {
            let (now, later) = (Instant::now(), &self.services[index + 1..]);
            if alternative.is_set_aside(now) && !later.iter().all(|it| it.is_set_aside(now)) {
                continue;
            }
            let safe = call::with(|call| call.repeatable || !call.attempts.processed);
            let in_time = deadline.is_none_or(|deadline| now < deadline);
            if !((is_refused || is_unavailable(&last))
                && safe
                && in_time
                && !stops_for_shutdown()
                && last.buffer_and_rewind(now, Some(&mut copy.body)).await)
            {
                break;
            }
            let Some(Outgoing { head, body }) = call::with(|call| copy.request(call)) else {
                break;
            };
            let Some(body) = body.into_any() else { break };
            let Some(request) = alternative.adapt(head.into_inner(), body, deadline).await else {
                continue;
            };
            if stops_for_shutdown() {
                break;
            }
            call::with(|call| {
                let cause = cause_of(&last.result);
                call.emit(EventKind::FailedOver { cause });
                call.now = Instant::now();
                call.context.has_alternative = !later.is_empty() || self.respond.is_some();
            });
            let mut result = Attempt::new(alternative.service.clone())
                .call(request)
                .await;
            _ = result.as_mut().map(Resource::mark_unknown);
            let erase = |body| ResponseBody::boxed(Body::new(body), grpc);
            call::with(|call| {
                let outcome = Outcome::new(call, result.map(|response| response.map(erase)));
                if !outcome.is_refusal() {
                    is_refused =
                        outcome.verdict.refuses_credential() && alternative.uses_own_credential();
                    (call.stop, last) = (None, outcome);
                    if is_refused {
                        let cause = cause_of(&last.result);
                        call.emit(EventKind::SetAside { cause });
                        alternative.set_aside(Instant::now());
                    }
                }
            });
        }
        last
    }
}

fn stops_for_shutdown() -> bool {
    if shutdown::has_begun() {
        call::with(|call| call.stop = Some(StopReason::ShuttingDown));
    }
    shutdown::has_begun()
}

/// Whether the trouble lies with the service, so that another may do better with the same request.
pub(super) fn is_unavailable<R>(outcome: &Outcome<R>) -> bool {
    use StopReason::*;
    match &outcome.result {
        // A stack below may have seen a failure that the status does not show, and given up.
        Ok(_) if outcome.verdict.is_success() => report_of(&outcome.result).is_some_and(|below| {
            matches!(
                below.stop,
                RetriesExhausted
                    | BudgetExhausted
                    | DelayTooLong
                    | Deadline
                    | Refused
                    | ShuttingDown
            )
        }),
        // A 401 or UNAUTHENTICATED does not fail over, or a caller with a bad credential would be
        // served with the alternative's. Spent credit does.
        Ok(_) if outcome.verdict.refuses_credential() => !matches!(
            cause_of(&outcome.result),
            Cause::Status(StatusCode::UNAUTHORIZED) | Cause::Grpc(grpc::UNAUTHENTICATED)
        ),
        Ok(_) => matches!(outcome.verdict.health, Health::Failure | Health::Throttled),
        Err(error) => error.kind() != ErrorKind::Request,
    }
}

impl fmt::Debug for Alternatives {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Alternatives")
            .field("services", &self.services)
            .field("responds", &self.respond.is_some())
            .finish()
    }
}
