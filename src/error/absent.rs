//! Stand-ins for the clients whose features are off, so that their callers need no `cfg`.

#[cfg(not(feature = "reqwest"))]
pub(super) mod reqwest {
    use crate::error::Fault;
    use crate::error::diagnose::ErrorRef;

    pub(crate) fn likely_fault(_: ErrorRef<'_>) -> Option<Fault> {
        None
    }

    pub(crate) fn inside_middleware(_: ErrorRef<'_>) -> Option<ErrorRef<'_>> {
        None
    }
}

#[cfg(not(feature = "tonic"))]
pub(super) mod tonic {
    use crate::error::diagnose::ErrorRef;
    use crate::error::{Error, Fault};

    pub(crate) fn definite_fault(_: ErrorRef<'_>) -> Option<Fault> {
        None
    }

    pub(crate) fn is_transport(_: ErrorRef<'_>) -> bool {
        false
    }

    pub(crate) fn attach_status(error: Error) -> Error {
        error
    }
}
