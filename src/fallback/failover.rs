use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::body::{Body, Replay};
use crate::call::Outgoing;
use crate::policy::Deadline;
use crate::target::{Address, AnyService, Client, address_setters};

/// How long a service whose credential was refused is passed over.
const SET_ASIDE_FOR: Duration = Duration::from_secs(30);

/// Another service that can answer the same requests, and how to address them to it.
///
/// The primary's credentials stay behind. Only headers known to be harmless (content, `Accept`,
/// conditional, tracing and idempotency headers) are passed on, and the URL loses its userinfo and
/// query parameters such as `key`, `api_key`, `access_token` and `signature`.
#[derive(Clone)]
#[must_use]
pub struct Failover {
    pub(super) service: AnyService<Body>,
    address: Address,
    refused_at: Arc<Mutex<Option<Instant>>>,
}

impl Failover {
    /// Fails over to a reqwest client, a tonic channel, or a service that takes a [`Body`].
    ///
    /// Give it its own [`ResilienceLayer`](crate::ResilienceLayer) for its breaker, limits and
    /// timeouts; of the primary's settings, only the deadline then reaches it. A service with no
    /// preset or [`TimeoutLayer`](crate::TimeoutLayer) in it gets the primary's timeouts too, so
    /// that it cannot hang.
    pub fn to<C: Client<Body, Kind>, Kind>(client: C) -> Self {
        let mut address = Address::default();
        address.is_foreign = true;
        Self {
            service: client.erase(),
            address,
            refused_at: Arc::default(),
        }
    }

    address_setters!();

    /// Rewrites the request for this service, or returns `None` if that cannot be done.
    pub(super) async fn adapt(
        &self,
        mut head: Parts,
        body: Replay<Body>,
        deadline: Option<Instant>,
    ) -> Option<Outgoing<Body>> {
        if let Some(deadline) = deadline {
            head.extensions.insert(Deadline::at(deadline));
        }
        self.address.change_head(&mut head)?;
        let request = Outgoing::from_parts(head, body);
        self.address.change_body(request, deadline).await
    }

    /// Whether requests to it carry its own credential and not the caller's, so that a refusal
    /// applies to every call.
    pub(super) fn uses_own_credential(&self) -> bool {
        self.address.has_own_credential || !self.address.keep_credentials
    }

    pub(super) fn set_aside(&self, now: Instant) {
        *self.refused_at.lock() = Some(now);
    }

    pub(super) fn is_set_aside(&self, now: Instant) -> bool {
        (self.refused_at.lock()).is_some_and(|at| now < at + SET_ASIDE_FOR)
    }
}

impl fmt::Debug for Failover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failover")
            .field("host", &self.address.origin().and_then(|it| it.address()))
            .finish_non_exhaustive()
    }
}
