//! The peers' layers, one function a job, with their default retry and breaker settings.

pub mod by_hand;
pub mod resilience;
pub mod seatbelt;

use http::StatusCode;
use tower::{BoxError, Service};

use crate::message::{Request, Response};

/// What each peer layer wraps and returns, so that they stack in any order.
pub trait Peer:
    Service<Request, Response = Response, Error = BoxError, Future: Send + 'static>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> Peer for S where
    S: Service<Request, Response = Response, Error = BoxError, Future: Send + 'static>
        + Clone
        + Send
        + Sync
        + 'static
{
}

fn is_throttled(response: &Response) -> bool {
    response.status() == StatusCode::TOO_MANY_REQUESTS
}

fn deserves_retry(response: &Response) -> bool {
    response.status().is_server_error() || is_throttled(response)
}

/// A 429 is left out: a breaker that counted it would open on any quota.
fn is_failure<E>(result: &Result<Response, E>) -> bool {
    !matches!(result, Ok(response) if !response.status().is_server_error())
}
