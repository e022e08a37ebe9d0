//! Tries the alternatives in order.

use std::fmt;
use std::sync::Arc;

use http::{Method, Response, Uri};
use tokio::time::Instant;

use super::failover::Failover;
use crate::body::{Body, ResponseBody};
use crate::classify::{Classifier, Health, Verdict};
use crate::error::{BoxError, ErrorKind};
use crate::pipeline::{
    Call, Context, Next, Outbound, Outcome, PackedHeaders, Spare, Stage, Upstream, Watch,
};
use crate::report::StopReason;
use crate::telemetry::{Cause, EventKind};

pub(super) type Respond = Arc<dyn Fn(&Failure<'_>) -> Option<Response<Body>> + Send + Sync>;

/// A call that no service could answer.
pub struct Failure<'a> {
    call: &'a Call<'a>,
    cause: Cause,
}

impl Failure<'_> {
    /// How the last attempt failed.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// Whether any service may have acted on the request.
    pub fn may_have_been_processed(&self) -> bool {
        self.call.tally.processed
    }

    /// The method of the request.
    pub fn method(&self) -> &Method {
        &self.call.asked.method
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
    pub(super) services: Vec<Failover>,
    pub(super) respond: Option<Respond>,
}

impl Stage for Alternatives {
    async fn run<B: Send + 'static, N: Next<B>>(
        &self,
        call: &mut Call<'_>,
        request: &mut Outbound<B>,
        next: &mut N,
    ) -> Outcome<N::Body> {
        let mut headers = PackedHeaders::new();
        let mut spare = if self.services.is_empty() {
            None
        } else {
            // A key does not make a write safe to send elsewhere.
            if !call.repeatable {
                call.watch = Watch::Everything;
            }
            Spare::of(call, request, call.replay_cap, &mut headers)
        };
        let inherited = call.context;
        call.context.has_alternative |= spare.is_some() || self.respond.is_some();
        let mut outcome = next.send(call, request).await;
        // What was said of the primary is not true of the alternatives.
        call.context = Context {
            has_alternative: true,
            deadline_is_policy: call.context.deadline_is_policy,
            ..inherited
        };
        if let Some(spare) = spare.as_mut().filter(|_| is_unavailable(&outcome)) {
            outcome = Box::pin(self.fail_over(call, spare, outcome)).await;
        }
        let respond = self.respond.as_ref().filter(|_| is_unavailable(&outcome));
        let Some(response) = respond.and_then(|respond| {
            respond(&Failure {
                call,
                cause: outcome.cause(),
            })
        }) else {
            return outcome;
        };
        call.stop = Some(StopReason::FellBack);
        Outcome {
            result: Ok(Box::new(
                response.map(|body| ResponseBody::boxed(body, call.asked.grpc)),
            )),
            verdict: Verdict::success(),
        }
    }
}

impl Alternatives {
    async fn fail_over<B, R>(
        &self,
        call: &mut Call<'_>,
        spare: &mut Spare<'_, B>,
        mut last: Outcome<R>,
    ) -> Outcome<R>
    where
        R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        // No alternative has seen the key.
        call.asked.keyed = false;
        call.limits_are_borrowed = true;
        let classifier = Classifier::default();
        for (index, alternative) in self.services.iter().enumerate() {
            call.context.has_alternative =
                index + 1 < self.services.len() || self.respond.is_some();
            call.now = Instant::now();
            let safe = call.repeatable || !call.tally.processed;
            let in_time = call.deadline.is_none_or(|deadline| call.now < deadline);
            if !(is_unavailable(&last)
                && safe
                && in_time
                && last.set_aside(call.now, Some(&mut spare.body)).await)
            {
                break;
            }
            let Some((head, body)) = spare.request(call).map(|mut request| request.take()) else {
                break;
            };
            let Some(body) = body.into_any() else { break };
            let Some(mut request) = alternative.adapt(head, body, call.deadline).await else {
                continue;
            };
            call.emit(EventKind::FailedOver {
                cause: last.cause(),
            });
            call.now = Instant::now();
            let outcome = Upstream::new(&mut alternative.service.clone(), &classifier)
                .send(call, &mut request)
                .await;
            if !outcome.is_refusal() {
                call.stop = None;
                let result = outcome.result.map(|response| {
                    Box::new(
                        response.map(|body| ResponseBody::boxed(Body::new(body), call.asked.grpc)),
                    )
                });
                last = Outcome {
                    result,
                    verdict: outcome.verdict,
                };
            }
        }
        last
    }
}

/// Whether the trouble lies with the service, so that another may do better with the same request.
fn is_unavailable<R>(outcome: &Outcome<R>) -> bool {
    use StopReason::*;
    match &outcome.result {
        // A stack below may have seen a failure that the status does not show, and given up.
        Ok(_) if outcome.verdict.is_success() => outcome.report_from_below().is_some_and(|below| {
            matches!(
                below.stop,
                RetriesExhausted | BudgetExhausted | DelayTooLong | Deadline | Refused
            )
        }),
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
