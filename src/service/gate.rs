//! The trait of layers that admit an attempt and then see its result.

use futures_util::future::BoxFuture;
use http::request::Parts;
use tokio::time::Instant;

use crate::call::{Call, CallResult};
use crate::error::{BoxError, Error};

/// A wait for admission. `None` lets the attempt through with no permit.
pub(crate) type Admission<Permit> = BoxFuture<'static, Result<Option<Permit>, Error>>;

/// Decides when an attempt may go on.
pub(crate) trait Gate {
    /// What an admitted attempt holds. Dropping it gives back whatever it took.
    type Permit;
    /// What an attempt that has to wait is asking for.
    type Claim;

    /// Whether [`recheck`](Self::recheck) answers a [final check](crate::call::FinalCheck).
    const MAKES_FINAL_CHECK: bool = false;

    /// Admits an attempt that need not wait.
    fn try_admit(&self, call: &mut Call, head: &Parts)
    -> Result<Option<Self::Permit>, Self::Claim>;

    /// Waits for admission, or refuses the attempt. The wait may be dropped and begun again.
    fn admit(&self, claim: &mut Self::Claim) -> Admission<Self::Permit>;

    /// Runs before each poll of an attempt that is queued further down, since that poll may send
    /// it. Returning a claim revokes the permit, and the attempt is [held](super::is_held) until it
    /// is admitted again.
    fn recheck(&self, _call: &mut Call, _permit: &mut Self::Permit) -> Option<Self::Claim> {
        None
    }

    /// Whether the wait for this claim is so short that the attempt keeps its permits and queue
    /// places further down.
    fn is_brief(&self, _claim: &Self::Claim) -> bool {
        false
    }

    /// Called while the attempt waits for a pool member's quota, which may take minutes. Returning
    /// a claim releases the permit until the attempt is next polled.
    fn suspend(&self, _permit: &Self::Permit) -> Option<Self::Claim> {
        None
    }

    /// Called while the attempt waits in a queue further down.
    fn queued(&self, _permit: &Self::Permit) {}

    /// Called when the attempt is sent, with the time at which it left the last queue.
    fn sent(&self, _call: &Call, _permit: &mut Self::Permit, _at: Instant) {}

    /// Called with the attempt's result. Its verdict is in the call.
    fn settle<R>(&self, _call: &mut Call, _permit: Self::Permit, _result: &mut CallResult<R>)
    where
        R: http_body::Body<Error: Into<BoxError>> + 'static,
    {
    }
}
