//! Turns the last outcome of a call into what the caller gets.

use http::Response;

use super::call::Call;
use super::outcome::Outcome;
use crate::body::ResponseBody;
use crate::error::Error;
use crate::grpc;
use crate::report::{Key, Report, StopReason};

impl Call<'_> {
    /// Gives the outcome to the caller, with the report unless it is a first-try success.
    #[inline(always)]
    pub(super) fn finish<R>(
        &self,
        outcome: Outcome<R>,
    ) -> Result<Response<ResponseBody<R>>, Error> {
        if self.tally.attempts == 1
            && outcome.verdict.is_success()
            && outcome.result.is_ok()
            && self.stop.is_none()
        {
            return outcome.result.map(|mut response| {
                self.tag(response.body_mut());
                *response
            });
        }
        self.finish_with_report(outcome)
    }

    /// A body that breaks later is a failed call too, so it carries what its error must report.
    #[inline]
    fn tag<R>(&self, body: &mut ResponseBody<R>) {
        body.reporting(self.tally.attempts, self.key.clone());
    }

    #[cold]
    fn finish_with_report<R>(
        &self,
        outcome: Outcome<R>,
    ) -> Result<Response<ResponseBody<R>>, Error> {
        let below = outcome.report_from_below();
        let unretried = if outcome.verdict.is_success() {
            StopReason::Succeeded
        } else {
            StopReason::RetryDisabled
        };
        let report = Report {
            attempts: self.tally.attempts,
            stop: self
                .stop
                .or(below.map(|report| report.stop))
                .unwrap_or(unretried),
            processed: self.tally.processed,
            processed_earlier: self.tally.processed_before_last,
            key: self
                .key
                .as_ref()
                .map(Key::to_header)
                .or_else(|| below?.key.clone()),
        };
        match outcome.result {
            Ok(mut response) => {
                if self.ends_in_tonic {
                    report.write_to(response.headers_mut());
                    // tonic would read a proxy's error page as messages, and say INTERNAL. Without
                    // the page it takes the code from the HTTP status, as gRPC specifies.
                    if !response.status().is_success() && !grpc::is_grpc(response.headers()) {
                        *response.body_mut() = ResponseBody::default();
                    }
                }
                response.extensions_mut().insert(report);
                self.tag(response.body_mut());
                Ok(*response)
            }
            Err(mut error) => {
                *error.report_mut() = report;
                Err(if self.asked.grpc {
                    error.for_grpc()
                } else {
                    error
                })
            }
        }
    }
}
