use super::current;
use crate::policy::Deadline;

/// What a layer of your own can learn about the call that it is part of.
///
/// ```
/// use tower::util::MapRequestLayer;
/// use tower_steady::{CallInfo, ResilienceLayer};
///
/// let numbered = MapRequestLayer::new(|mut request: http::Request<String>| {
///     if let Some(call) = CallInfo::current() {
///         request.headers_mut().insert("x-attempt", call.attempt().into());
///     }
///     request
/// });
/// let layer = ResilienceLayer::new().each_attempt(numbered);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct CallInfo {
    attempt: u32,
    deadline: Option<Deadline>,
}

impl CallInfo {
    /// The call of the nearest of this crate's layers above.
    ///
    /// It is known in a service's `call` and while its future is polled. It is `None` on another
    /// task, which includes the `call` of a service behind a `tower::buffer::Buffer`.
    pub fn current() -> Option<Self> {
        current::try_with(|call| {
            call.map(|call| Self {
                attempt: call.attempt_number(),
                deadline: call.deadline.map(Deadline::at),
            })
        })
    }

    /// The number of this attempt, from 1. Hedges and failovers count.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The earliest of the deadlines that the layers above and the request set.
    pub fn deadline(&self) -> Option<Deadline> {
        self.deadline
    }
}
