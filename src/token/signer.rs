//! Sends a request with the token, and once more with a new one if the server refuses it.

use std::num::NonZeroU64;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::request::Parts;
use tokio::time::Instant;
use tower_service::Service;

use super::layer::TokenLayer;
use super::refusal::{Refusal, TrailerWatcher};
use super::renewal::{Issued, Lookup};
use super::value::is_blank;
use crate::call::{self, Call, CallResult, Outcome, Outgoing, Reached, RequestCopy, Resumption};
use crate::classify::Verdict;
use crate::credential::caller::credential;
use crate::error::{Error, ErrorKind, Fault};
use crate::report::StopReason;
use crate::service::{Attempt, Inner, always_ready};
use crate::state::shutdown;

#[derive(Clone)]
pub(super) struct Signer<'a, S> {
    pub(super) layer: &'a TokenLayer,
    pub(super) inner: Attempt<S>,
}

impl<'a, S: Inner<B> + 'a, B: Send + 'static> Service<Outgoing<B>> for Signer<'a, S> {
    always_ready!(S::Body);
    type Future = BoxFuture<'a, CallResult<S::Body>>;

    fn call(&mut self, request: Outgoing<B>) -> Self::Future {
        let mut this = self.clone();
        Box::pin(async move {
            match call::with(|call| this.applies_to(call, &request.head)) {
                true => this.sign(request).await,
                false => this.inner.call(request).await,
            }
        })
    }
}

impl<S> Signer<'_, S> {
    fn applies_to(&self, call: &Call, head: &Parts) -> bool {
        self.layer.is_for(&head.uri)
            && call.context.fetching_for != Some(self.layer.cache.id)
            && (head.headers.get_all(AUTHORIZATION).iter()).all(|own| is_blank(own.as_bytes()))
    }

    async fn sign<B: Send + 'static>(&mut self, request: Outgoing<B>) -> CallResult<S::Body>
    where
        S: Inner<B>,
    {
        let (layer, cache) = (self.layer, &self.layer.cache);
        let (copy, now, deadline) = call::with(|call| {
            // Identify the credential by this layer, not by the token, so that a quota learned
            // below survives a renewal.
            let others = credential(&request.head);
            call.context.credential = NonZeroU64::new(others.wrapping_add(cache.id.get()));
            let copy = RequestCopy::of(call, &request, call.replay_cap);
            (copy, call.now, call.deadline)
        });
        let token = match cache.lookup(now, layer.fetch_timeout) {
            Lookup::Use(token) => token,
            lookup => {
                let waiting = Reached::QUEUE.during(cache.get(lookup, deadline));
                Box::pin(untimed(waiting)).await?
            }
        };
        let serial = token.serial;
        let result = self.send(request, token).await;
        match call::with(|call| Refusal::of(layer, call, &result)) {
            None => result,
            Some(refusal) => Box::pin(self.replace(serial, refusal, copy, result)).await,
        }
    }

    async fn send<B>(&mut self, mut request: Outgoing<B>, token: Issued) -> CallResult<S::Body>
    where
        S: Inner<B>,
    {
        (request.head.headers.try_insert(AUTHORIZATION, token.header))
            .map_err(|_| Error::new(Fault::Invalid("the request has too many headers")))?;
        let mut result = self.inner.call(request).await;
        if let Ok(response) = &mut result
            && call::with(|call| call.request.grpc && call.verdict.is_success())
        {
            let watcher = TrailerWatcher {
                cache: self.layer.cache.clone(),
                fetch_timeout: self.layer.fetch_timeout,
            };
            response.body_mut().watch(Arc::new(watcher), token.serial);
        }
        result
    }

    /// Has the refused token replaced. If the request cannot go again, the caller gets the refusal.
    async fn replace<B: Send + 'static>(
        &mut self,
        serial: u64,
        refusal: Refusal,
        copy: Option<RequestCopy<B>>,
        result: CallResult<S::Body>,
    ) -> CallResult<S::Body>
    where
        S: Inner<B>,
    {
        let (layer, cache) = (self.layer, &self.layer.cache);
        let lookup = cache.refused(serial, layer.fetch_timeout);
        let mut last = call::with(|call| Outcome::new(call, result));
        let resumes = (copy.as_ref()).is_some_and(|it| Resumption::of(&it.extensions).is_some());
        let prepared = untimed(async {
            let deadline = call::with(|call| refusal.permits_repeat(call).map(|()| call.deadline))?;
            let mut copy = copy.ok_or(StopReason::RetryDisabled)?;
            let lookup = lookup.ok_or(StopReason::NotRetryable)?;
            if !last
                .buffer_and_rewind(Instant::now(), Some(&mut copy.body))
                .await
            {
                return Err(StopReason::BodyNotReplayable);
            }
            // Yield even if the token is ready, so that the layers above see `Reached::TOKEN` and
            // restart their timeouts.
            tokio::task::yield_now().await;
            let token = match cache.get(lookup, deadline).await {
                _ if shutdown::has_begun() => return Err(StopReason::ShuttingDown),
                Ok(token) => token,
                // A resumption returns the fetch's error in place of the 401, since the retry layer
                // tries again after a failed fetch.
                Err(error) if resumes && error.kind() == ErrorKind::Token => {
                    (last.result, last.verdict) = (Err(error), Verdict::REFUSED);
                    return Err(StopReason::Refused);
                }
                Err(error) => return Err(why_unsent(error)),
            };
            let request = call::with(|call| copy.request(call));
            Ok((request.ok_or(StopReason::BodyNotReplayable)?, token))
        });
        let stop = match prepared.await {
            Err(stop) => stop,
            Ok((request, token)) => {
                let serial = token.serial;
                match self.send(request, token).await {
                    Err(error) if error.attempts() == 0 => why_unsent(error),
                    result => {
                        call::with(|call| match Refusal::of(layer, call, &result) {
                            Some(_) => call.stop = Some(StopReason::NotRetryable),
                            None if result.is_ok() => cache.helped(serial),
                            None => {}
                        });
                        return result;
                    }
                }
            }
        };
        call::with(|call| {
            call.stop = Some(stop);
            last.pass_up(call)
        })
    }
}

fn why_unsent(error: Error) -> StopReason {
    match error.fault() {
        Fault::Expired => StopReason::Deadline,
        Fault::ShuttingDown => StopReason::ShuttingDown,
        _ => StopReason::Refused,
    }
}

/// Runs a wait that does not count towards the attempt's timeouts or the upstream's latency.
async fn untimed<T>(wait: impl Future<Output = T>) -> T {
    let result = Reached::TOKEN.during(wait).await;
    call::with(|call| call.now = Instant::now());
    result
}
