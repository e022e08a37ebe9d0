//! Which resource a response is from. A download may resume only from the same one, and an `ETag`
//! does not show that: nginx gives the same `ETag` to any two files with the same size and
//! modification time.

use http::{Extensions, Response};

/// The extension of a response that may not be from the URL that was asked for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Resource {
    /// Implied by a response that has no such extension.
    Requested,
    /// A hash of the URL at which redirects ended, without its signature.
    #[cfg(feature = "reqwest")]
    Other(u64),
    Unknown,
}

impl Resource {
    /// `None` if the resource is unknown.
    pub(crate) fn of(extensions: &Extensions) -> Option<Self> {
        let resource = extensions.get().copied().unwrap_or(Self::Requested);
        (resource != Self::Unknown).then_some(resource)
    }

    /// Stops the layers above from resuming this response, or using it to resume another.
    #[cold]
    pub(crate) fn mark_unknown<B>(response: &mut Response<B>) {
        response.extensions_mut().insert(Self::Unknown);
    }
}
