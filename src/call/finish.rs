//! Turns the last outcome of a call into what the caller gets.

use http::StatusCode;

use super::outcome::{CallResult, report_of};
use super::state::Call;
use crate::body::ResponseBody;
use crate::error::{Error, Fault};
use crate::grpc;
use crate::report::{Key, Report, StopReason};

impl Call {
    /// Adds the report to what the caller gets, unless that is a first-try success.
    #[inline(always)]
    pub(crate) fn finish<R>(&mut self, result: &mut CallResult<R>) {
        let first_try = self.attempts.count == 1 && self.stop.is_none();
        if !(first_try && self.verdict.is_success() && result.is_ok()) {
            self.report(result);
        }
        (self.timer).finish(&self.verdict, self.stop, result.as_ref().err());
        // If the body breaks later, its error must report the call's attempts and key.
        if let Ok(response) = result {
            (response.body_mut()).reporting(self.attempts.count, self.key.take());
            if response.status() == StatusCode::PARTIAL_CONTENT {
                response.body_mut().mark_as_range();
            }
        }
    }

    #[cold]
    fn report<R>(&self, result: &mut CallResult<R>) {
        let below = report_of(result);
        let unretried = if self.verdict.is_success() {
            StopReason::Succeeded
        } else {
            StopReason::RetryDisabled
        };
        let report = Report {
            attempts: self.attempts.count,
            stop: self
                .stop
                .or(below.map(|report| report.stop))
                .unwrap_or(unretried),
            processed: self.attempts.processed,
            processed_earlier: self.attempts.processed_before_last,
            backpressure: self.verdict.backpressure,
            member: below.and_then(|report| report.member.clone()),
            key: self
                .key
                .as_ref()
                .map(Key::to_header)
                .or_else(|| below?.key.clone()),
        };
        match result {
            Ok(response) => {
                if self.ends_in_tonic {
                    report.write_to(response.headers_mut());
                    // tonic would parse a proxy's error page as gRPC messages and return INTERNAL.
                    // With an empty body it maps the HTTP status to a code, as gRPC specifies.
                    if !response.status().is_success() && !grpc::is_grpc(response.headers()) {
                        *response.body_mut() = ResponseBody::default();
                    }
                }
                response.extensions_mut().insert(report);
            }
            Err(error) => {
                *error.report_mut() = report;
                if self.request.grpc {
                    *error = std::mem::replace(error, Error::new(Fault::Unknown)).for_grpc();
                }
            }
        }
    }
}
