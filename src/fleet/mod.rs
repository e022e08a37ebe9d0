//! One limit for many processes.
//!
//! Each process keeps its own buckets and queue. A call must also be paid for with tokens that the
//! process fetches in small batches from a [`FleetStore`] that all of them share. The store also holds
//! the pauses that servers ask for.

mod link;
mod name;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::timeout;

use self::link::Outage;
pub(crate) use self::link::{Change, Link, RETRY, Reporter};
pub(crate) use self::name::Name;
use crate::check::{self, setting};
use crate::error::BoxError;

/// What the processes of a fleet share. Each call is atomic and goes by the store's own clock.
pub(crate) trait FleetStore: Send + Sync {
    fn order(&self, order: &TokenRequest) -> BoxFuture<'_, Result<TokenGrant, BoxError>>;

    /// Makes the pause last at least `delay` from now, and returns it if there is one. A pause is
    /// forgotten after `keep`, even if it is longer.
    fn pause(
        &self,
        name: Name,
        delay: Duration,
        keep: Duration,
    ) -> BoxFuture<'_, Result<Option<Pause>, BoxError>>;
}

/// Asks a shared token bucket, which starts full and can go into debt, for tokens.
#[derive(Clone, Debug)]
pub(crate) struct TokenRequest {
    pub(crate) bucket: Name,
    pub(crate) per_second: f64,
    pub(crate) capacity: f64,
    /// Taken whatever the level, or given back if negative.
    pub(crate) correction: f64,
    /// Nothing is delivered from a bucket that is below this.
    pub(crate) lowest_level: f64,
    /// Delivered even if that leaves a debt.
    pub(crate) at_least: f64,
    /// Delivered as far as the bucket has them.
    pub(crate) at_most: f64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct TokenGrant {
    pub(crate) tokens: f64,
    /// The level afterwards. The last of the tokens may be used once it has risen to zero.
    pub(crate) level: f64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pause {
    /// Changes whenever the pause is made longer.
    pub(crate) id: u64,
    pub(crate) left: Duration,
}

/// The processes that share a [`RateLimitLayer`](crate::RateLimitLayer)'s rates and pauses.
///
/// Make one with [`Fleet::redis`]. While Redis is slow or gone, each process goes on at its
/// [local share](Self::local_share), and sharing resumes by itself.
#[derive(Clone)]
#[must_use]
pub struct Fleet {
    pub(crate) store: Arc<dyn FleetStore>,
    pub(crate) local_share: f64,
    pub(crate) timeout: Duration,
    outage: Arc<Mutex<Outage>>,
}

impl Fleet {
    pub(crate) fn new(store: Arc<dyn FleetStore>) -> Self {
        Self {
            store,
            local_share: 0.1,
            timeout: Duration::from_millis(250),
            outage: Arc::default(),
        }
    }

    /// Sets the part of each rate that this process may use while it cannot reach the others. One
    /// over the number of processes keeps the fleet within the limit when Redis is gone. The
    /// default is a tenth.
    ///
    /// # Panics
    ///
    /// Unless `share` is above 0 and at most 1.
    #[track_caller]
    pub fn local_share(mut self, share: f64) -> Self {
        self.local_share = setting("local_share", check::fraction(share));
        self
    }

    /// Sets how long Redis may take to reply before it counts as gone, 250 ms by default.
    ///
    /// # Panics
    ///
    /// If `timeout` is zero.
    #[track_caller]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = setting("timeout", check::time_limit(timeout));
        self
    }

    /// How long a caller waits for the store: one timeout for a request already in flight, and one
    /// for its own.
    pub(crate) fn reply_limit(&self) -> Duration {
        self.timeout * 2
    }

    pub(crate) async fn in_time<T>(
        &self,
        mut reply: BoxFuture<'_, Result<T, BoxError>>,
    ) -> Option<T> {
        // The timeout runs in two halves, so that a process that was itself stalled still has time
        // to read the reply. It would otherwise take the store to be down, and spend its local
        // share on top of the fleet's full rate.
        let reply = match timeout(self.timeout / 2, &mut reply).await {
            Err(_) => timeout(self.timeout / 2, reply).await,
            reply => reply,
        };
        reply
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            .inspect_err(|error| tracing::debug!(target: "tower_steady", %error, "no reply from the fleet's store"))
            .ok()
    }
}

impl fmt::Debug for Fleet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fleet")
            .field("local_share", &self.local_share)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
