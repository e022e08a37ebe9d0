//! The last step of every pipeline: one timed, classified attempt on the inner service.

use tracing::Span;

use super::call::{Call, Tally};
use super::embargo::Embargo;
use super::exchange::exchange;
use super::inner::{Inner, become_ready};
use super::outcome::Outcome;
use super::request::Outbound;
use super::stage::Next;
use crate::classify::{Classifier, Health, ResponseView};
use crate::error::{Error, Fault};
use crate::report::StopReason;
use crate::telemetry::{self, EventKind};

pub(crate) struct Upstream<'a, S> {
    service: Held<'a, S>,
    classifier: &'a Classifier,
    /// Of several separate layers, only the one that retries reports the attempts.
    reports_attempts: bool,
}

enum Held<'a, S> {
    Borrowed(&'a mut S),
    Cloned(Box<S>),
}

impl<'a, S> Upstream<'a, S> {
    pub(crate) fn new(service: &'a mut S, classifier: &'a Classifier) -> Self {
        Self {
            service: Held::Borrowed(service),
            classifier,
            reports_attempts: false,
        }
    }

    pub(crate) fn reporting_attempts(self) -> Self {
        Self {
            reports_attempts: true,
            ..self
        }
    }

    fn service(&mut self) -> &mut S {
        match &mut self.service {
            Held::Borrowed(service) => service,
            Held::Cloned(service) => service,
        }
    }
}

impl<S: Clone> Clone for Upstream<'_, S> {
    fn clone(&self) -> Self {
        let service = match &self.service {
            Held::Borrowed(service) => Box::new(S::clone(service)),
            Held::Cloned(service) => service.clone(),
        };
        Self {
            service: Held::Cloned(service),
            ..*self
        }
    }
}

impl<B: Send, S: Inner<B>> Next<B> for Upstream<'_, S> {
    type Body = S::Body;

    async fn send(&mut self, call: &mut Call<'_>, request: &mut Outbound<B>) -> Outcome<S::Body> {
        if let Err(error) = become_ready(self.service(), call).await {
            return Outcome {
                verdict: self.classifier.error(&error),
                result: Err(error),
            };
        }
        let embargo = request.head().extensions.get::<Embargo>();
        if embargo.is_some_and(|embargo| embargo.holds(call.now)) {
            let fault = Fault::RateLimited("the server asked for a pause meanwhile");
            return Outcome::refused(Error::new(fault));
        }
        // Counted first, so that an attempt that is dropped half way is on the record.
        let before = call.tally;
        call.tally = Tally {
            attempts: before.attempts.saturating_add(1),
            processed: true,
            ..before
        };
        let span = if self.reports_attempts {
            call.emit(EventKind::Attempt {
                number: call.tally.attempts,
            });
            telemetry::attempt_span(&call.dependency, &call.asked.method, before.attempts)
        } else {
            Span::none()
        };
        let mut outcome = match exchange(self.service(), call, request, &span).await {
            Err(error) => Outcome {
                verdict: self.classifier.error(&error),
                result: Err(error),
            },
            Ok(mut response) => {
                let view = ResponseView::new(&call.asked, response.status(), response.headers());
                let verdict = match self.classifier.look_ahead(&view) {
                    None => self.classifier.response(&view),
                    Some(_) => {
                        Box::pin(self.classifier.response_with_body(
                            &call.asked,
                            &mut response,
                            call.deadline,
                        ))
                        .await
                    }
                };
                Outcome {
                    verdict,
                    result: Ok(response),
                }
            }
        };
        // A separate rate limiter below may know that a 503 is throttling.
        if outcome.verdict.health == Health::Failure && outcome.paced().is_some() {
            outcome.verdict.health = Health::Throttled;
        }
        call.tally = settle(before, &mut outcome);
        if !span.is_none() {
            let status = outcome
                .result
                .as_ref()
                .ok()
                .map(|response| response.status());
            telemetry::record_result(
                &span,
                status,
                (!outcome.verdict.is_success()).then(|| outcome.cause()),
            );
        }
        outcome
    }
}

/// Adds what really happened, which a separate layer inside the service knows better than we do.
#[inline]
fn settle<R>(before: Tally, outcome: &mut Outcome<R>) -> Tally {
    let (mut attempts, mut earlier) = (1, false);
    if let Some(report) = outcome.report_from_below() {
        (attempts, earlier) = (report.attempts, report.processed_earlier);
        // A fallback's response did not come from the server, so its status says nothing of it.
        let processed = match report.stop {
            StopReason::FellBack => Some(report.processed),
            _ => earlier.then_some(true),
        };
        if let Some(processed) = processed {
            outcome.verdict = outcome.verdict.with_processed(processed);
        }
    }
    if attempts == 0 {
        return before;
    }
    Tally {
        attempts: before.attempts.saturating_add(attempts),
        processed: before.processed || outcome.verdict.processed,
        processed_before_last: before.processed || earlier,
    }
}
