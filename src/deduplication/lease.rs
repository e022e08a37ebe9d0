//! One request's calls to the store: claim the key, renew the lease, and write the outcome.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::time::{sleep, timeout};

use super::buffer::Reservation;
use super::layer::Settings;
use super::recording::Recorded;
use super::{Claim, Key, Record, State, Store};
use crate::error::BoxError;

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// How long a failed write of an outcome is retried. After that the key reads as unknown.
const STORE_RETRY_LIMIT: Duration = Duration::from_secs(600);

/// How a request ended.
pub(super) enum Outcome {
    DidNotAct,
    Acted {
        state: State,
        /// The answer counts against the memory budget until it has been written.
        _reservation: Option<Arc<Reservation>>,
    },
}

impl From<Recorded> for Outcome {
    fn from(recorded: Recorded) -> Self {
        Self::Acted {
            state: State::Answered(recorded.answer),
            _reservation: Some(recorded.reservation),
        }
    }
}

pub(super) struct Lease<T> {
    store: Arc<T>,
    pub(super) settings: Arc<Settings>,
    pub(super) key: Key,
    pub(super) claim: Claim,
}

impl<T: Store> Lease<T> {
    pub(super) fn new(
        store: Arc<T>,
        settings: Arc<Settings>,
        key: Key,
        fingerprint: [u8; 32],
    ) -> Self {
        let claim = Claim {
            owner: rand::random(),
            fingerprint,
            lease: settings.lease,
            retention: settings.retention,
        };
        Self {
            store,
            settings,
            key,
            claim,
        }
    }

    /// Takes the key or renews the lease on it, or returns another request's record.
    pub(super) async fn take(&self) -> Result<Option<Record>, BoxError> {
        self.with_timeout(self.store.write(&self.key, &self.claim, &State::Running))
            .await
    }

    /// Renews the lease for as long as `work` takes. A failed renewal does not cancel the work: an
    /// expired lease only makes repeats get "outcome unknown" until the answer is stored.
    pub(super) async fn renew_during<F: Future>(&self, work: F) -> F::Output {
        let renewals = async {
            loop {
                sleep(self.claim.lease / 3).await;
                if let Err(error) = self.take().await {
                    tracing::warn!(%error, "could not renew the lease on an idempotency key");
                }
            }
        };
        match select(pin!(work), pin!(renewals)).await {
            Either::Left((output, _)) | Either::Right((output, _)) => output,
        }
    }

    /// Tells the store the outcome. If that fails, it goes on trying in the background, so that the
    /// caller still gets the answer.
    pub(super) async fn end(self, outcome: Outcome) {
        if let Err(error) = self.report(&outcome).await {
            tracing::warn!(%error, "could not store the outcome of a keyed request; still trying");
            self.settings.tasks.clone().spawn(async move {
                if !self.report_with_retries(&outcome).await {
                    tracing::error!("gave up storing the outcome of a keyed request");
                }
            });
        }
    }

    /// Releases the key after a failed claim, which the store may have applied without replying.
    pub(super) fn release_failed_claim(self) {
        // In a store outage every claim fails, so these tasks are limited. They go to the earliest
        // claims, which are the likeliest to have reached the store.
        if let Ok(permit) = Arc::clone(&self.settings.release_tasks).try_acquire_owned() {
            self.settings.tasks.clone().spawn(async move {
                self.report_with_retries(&Outcome::DidNotAct).await;
                drop(permit);
            });
        }
    }

    async fn report_with_retries(&self, outcome: &Outcome) -> bool {
        let tries = async {
            let mut pause = FIRST_BACKOFF;
            while self.report(outcome).await.is_err() {
                sleep(pause).await;
                pause = MAX_BACKOFF.min(pause * 2);
            }
        };
        timeout(STORE_RETRY_LIMIT, tries).await.is_ok()
    }

    async fn report(&self, outcome: &Outcome) -> Result<(), BoxError> {
        let Outcome::Acted { state, .. } = outcome else {
            return self
                .with_timeout(self.store.release(&self.key, &self.claim))
                .await;
        };
        let found = self
            .with_timeout(self.store.write(&self.key, &self.claim, state))
            .await?;
        if found.is_some_and(|record| record.state != *state) {
            tracing::error!(
                "a handler finished after its idempotency key was resolved; its answer is not stored"
            );
        }
        Ok(())
    }

    async fn with_timeout<R>(
        &self,
        call: impl Future<Output = Result<R, BoxError>>,
    ) -> Result<R, BoxError> {
        let limit = self.settings.store_timeout;
        let reply = timeout(limit, call).await;
        reply.map_err(|_| format!("the store did not reply within {limit:?}"))?
    }
}
