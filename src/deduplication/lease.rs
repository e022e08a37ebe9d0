//! One request's dealings with the store: take the key, keep it, and say how it ended.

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

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a store that is down is offered an outcome. After that the key reads as unknown.
const PATIENCE: Duration = Duration::from_secs(600);

/// How a request ended, as the store must learn it.
pub(super) enum Outcome {
    DidNotAct,
    Acted {
        state: State,
        /// An answer takes up room for as long as it is being offered to the store.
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

    /// Takes the key or renews the lease on it, unless another request's record is in the way.
    pub(super) async fn take(&self) -> Result<Option<Record>, BoxError> {
        self.in_time(self.store.write(&self.key, &self.claim, &State::Running))
            .await
    }

    /// Renews the lease for as long as `work` takes. Work is never cancelled for want of a lease: a
    /// lapsed one only makes repeats hear "outcome unknown" until the answer is in.
    pub(super) async fn hold_during<F: Future>(&self, work: F) -> F::Output {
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
                if !self.keep_reporting(&outcome).await {
                    tracing::error!("gave up storing the outcome of a keyed request");
                }
            });
        }
    }

    /// Takes back a claim that failed, since only the store's reply may have been lost.
    pub(super) fn withdraw(self) {
        // Every request in an outage comes here. The earliest are the ones that may have got through.
        if let Ok(permit) = Arc::clone(&self.settings.withdrawals).try_acquire_owned() {
            self.settings.tasks.clone().spawn(async move {
                self.keep_reporting(&Outcome::DidNotAct).await;
                drop(permit);
            });
        }
    }

    async fn keep_reporting(&self, outcome: &Outcome) -> bool {
        let tries = async {
            let mut pause = FIRST_PAUSE;
            while self.report(outcome).await.is_err() {
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        };
        timeout(PATIENCE, tries).await.is_ok()
    }

    async fn report(&self, outcome: &Outcome) -> Result<(), BoxError> {
        let Outcome::Acted { state, .. } = outcome else {
            return self
                .in_time(self.store.release(&self.key, &self.claim))
                .await;
        };
        let found = self
            .in_time(self.store.write(&self.key, &self.claim, state))
            .await?;
        if found.is_some_and(|record| record.state != *state) {
            tracing::error!(
                "a handler finished after its idempotency key was resolved; its answer is not stored"
            );
        }
        Ok(())
    }

    async fn in_time<R>(
        &self,
        call: impl Future<Output = Result<R, BoxError>>,
    ) -> Result<R, BoxError> {
        let limit = self.settings.store_timeout;
        let reply = timeout(limit, call).await;
        reply.map_err(|_| format!("the store did not reply within {limit:?}"))?
    }
}
