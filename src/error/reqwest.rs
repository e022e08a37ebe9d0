//! What the errors of reqwest and reqwest-middleware say.

use super::diagnose::ErrorRef;
use super::{Fault, Phase};

pub(super) fn likely_fault(cause: ErrorRef<'_>) -> Option<Fault> {
    match cause.downcast_ref::<reqwest::Error>()? {
        error if error.is_timeout() => Some(Fault::timed_out(Phase::Attempt)),
        error if error.is_builder() => Some(Fault::Unsupported),
        error if error.status()?.is_client_error() => Some(Fault::Rejected),
        _ => None,
    }
}

/// reqwest-middleware's error is transparent, so its `source` skips the error that it holds.
pub(super) fn inside_middleware(cause: ErrorRef<'_>) -> Option<ErrorRef<'_>> {
    Some(match cause.downcast_ref()? {
        reqwest_middleware::Error::Middleware(error) => error.as_ref(),
        reqwest_middleware::Error::Reqwest(error) => error,
    })
}
