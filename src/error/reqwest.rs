//! What the errors of reqwest and reqwest-middleware say.

use super::diagnose::Link;
use super::{Fault, Phase};

pub(super) fn symptom(link: Link<'_>) -> Option<Fault> {
    match link.downcast_ref::<reqwest::Error>()? {
        error if error.is_timeout() => Some(Fault::timed_out(Phase::Attempt)),
        error if error.is_builder() => Some(Fault::Unsupported),
        _ => None,
    }
}

/// reqwest-middleware's error is transparent, so its `source` skips the error that it holds.
pub(super) fn inside_middleware(link: Link<'_>) -> Option<Link<'_>> {
    Some(match link.downcast_ref()? {
        reqwest_middleware::Error::Middleware(error) => error.as_ref(),
        reqwest_middleware::Error::Reqwest(error) => error,
    })
}
