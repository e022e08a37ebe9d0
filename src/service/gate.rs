//! The policy of a layer that admits an attempt and hears how it ended.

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

    /// Runs before each poll of an attempt that is queued further down, since a poll may send it.
    /// A claim takes the permit back, and the attempt is [held](super::is_held) until it has another.
    fn recheck(&self, _call: &mut Call, _permit: &mut Self::Permit) -> Option<Self::Claim> {
        None
    }

    /// Whether an attempt keeps what it has been given further down while it waits for this claim.
    fn is_brief(&self, _claim: &Self::Claim) -> bool {
        false
    }

    /// The attempt is waiting for a quota further down, which may take minutes. A claim takes the
    /// permit back until the attempt is next polled.
    fn suspend(&self, _permit: &Self::Permit) -> Option<Self::Claim> {
        None
    }

    /// The attempt is waiting in a queue further down.
    fn queued(&self, _permit: &Self::Permit) {}

    /// The attempt left the last queue at this time.
    fn sent(&self, _call: &Call, _permit: &mut Self::Permit, _at: Instant) {}

    fn settle<R>(&self, _call: &mut Call, _permit: Self::Permit, _result: &mut CallResult<R>)
    where
        R: http_body::Body<Error: Into<BoxError>> + 'static,
    {
    }
}
