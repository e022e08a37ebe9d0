//! What tonic's errors say, and the status that tonic makes of ours.

use std::error::Error as _;
use std::sync::Arc;

use tonic::{Code, Status};

use super::diagnose::{ErrorRef, while_connecting};
use super::{Error, ErrorKind, Fault, Phase};

pub(super) fn definite_fault(cause: ErrorRef<'_>) -> Option<Fault> {
    if cause.is::<tonic::ConnectError>() {
        return Some(while_connecting(cause));
    }
    cause
        .is::<tonic::TimeoutExpired>()
        .then_some(Fault::timed_out(Phase::Attempt))
}

pub(super) fn is_transport(cause: ErrorRef<'_>) -> bool {
    cause.is::<tonic::transport::Error>()
}

/// tonic takes the code that its caller sees from the first `Status` among an error's sources.
pub(super) fn attach_status(mut error: Error) -> Error {
    // A status with no source was made on purpose. One with a source is tonic's guess at a code.
    let given = error
        .0
        .source
        .as_ref()
        .and_then(|source| source.downcast_ref::<Status>());
    if given.is_some_and(|status| status.source().is_none() && status.code() != Code::Unknown) {
        return error;
    }
    let code = match error.kind() {
        ErrorKind::Timeout => Code::DeadlineExceeded,
        ErrorKind::RateLimited | ErrorKind::Overloaded | ErrorKind::Refused => {
            Code::ResourceExhausted
        }
        // The caller's request stream ended the call, so use the code that tonic gives without
        // these layers.
        _ if error.own_reset() == Some(h2::Reason::CANCEL) => Code::Cancelled,
        _ if error.fault() == Fault::UploadFailed => Code::Internal,
        _ => Code::Unavailable,
    };
    if given.is_some_and(|status| status.code() == code) {
        return error;
    }
    let mut status = Status::new(code, error.to_string());
    if let Some(source) = error.0.source.take() {
        status.set_source(Arc::from(source));
    }
    error.with_source(Box::new(status))
}
