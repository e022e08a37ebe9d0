//! The report of a call, read from what a generated client returns.

use tonic::{Response, Status};

use crate::error::Error;
use crate::report::{Report, ReportExt, StopReason};

impl<T> crate::report::Sealed for Response<T> {}
impl crate::report::Sealed for Status {}

impl<T> ReportExt for Response<T> {
    fn report(&self) -> Report {
        Report::stored_in(self.extensions())
    }
}

/// For a status that ends a response stream, ask the `Response` that began the stream instead.
impl ReportExt for Status {
    fn report(&self) -> Report {
        // The metadata comes first, since an error in a body knows nothing of earlier attempts.
        let mut report = Report::read_from(self.metadata().as_ref())
            .or_else(|| Error::find(self).map(Error::report))
            .unwrap_or(Report::FIRST_TRY);
        // The call succeeded at its headers and failed in the stream, when it was too late to
        // retry.
        if report.stop == StopReason::Succeeded {
            report.stop = StopReason::NotRetryable;
        }
        report
    }
}
