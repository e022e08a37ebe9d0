//! Stand-ins for the clients whose features are off, so that their callers need no `cfg`.

#[cfg(not(feature = "reqwest"))]
pub(super) mod reqwest {
    use crate::error::Fault;
    use crate::error::diagnose::Link;

    pub(crate) fn symptom(_: Link<'_>) -> Option<Fault> {
        None
    }

    pub(crate) fn inside_middleware(_: Link<'_>) -> Option<Link<'_>> {
        None
    }
}

#[cfg(not(feature = "tonic"))]
pub(super) mod tonic {
    use crate::error::diagnose::Link;
    use crate::error::{Error, Fault};

    pub(crate) fn decisive(_: Link<'_>) -> Option<Fault> {
        None
    }

    pub(crate) fn is_transport(_: Link<'_>) -> bool {
        false
    }

    pub(crate) fn attach_status(error: Error) -> Error {
        error
    }
}
