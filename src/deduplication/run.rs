//! Runs a keyed request, in a task of its own so that a disconnect cannot cancel it.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body::Body as _;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tower_service::Service;

use super::fingerprint::Fingerprint;
use super::layer::Settings;
use super::lease::{Lease, Outcome};
use super::problem::Problem;
use super::recording::{RecordError, Recording};
use super::relay::{self, Message};
use super::{Key, Record, State, Store};
use crate::body::Body;
use crate::clock;
use crate::error::BoxError;
use crate::policy::DidNotAct;

/// What a keyed request gets.
pub(super) enum Reply<E> {
    Response(Response<Body>),
    Problem(Problem),
    Error(E),
}

/// The part of the first caller's reply that is sent only after the outcome is stored, so that a
/// caller who has the whole answer can repeat the request and get it again.
enum Deferred<E> {
    Reply(Reply<E>),
    RestOfStream(relay::Sender, Result<Body, BoxError>),
}

pub(super) async fn run<S, B, T: Store>(
    inner: S,
    request: Request<Body>,
    fingerprint: Fingerprint,
    lease: Lease<T>,
    caller: oneshot::Sender<Reply<S::Error>>,
) where
    S: Service<Request<Body>, Response = Response<B>>,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let mut caller = Some(caller);
    let mut reply = |reply| {
        // The caller may have gone, or have had the head of a stream already.
        let _ = caller.take().map(|caller| caller.send(reply));
    };

    match lease.take().await {
        Ok(None) => {}
        Ok(Some(record)) => {
            let response = answer_repeat(record, &fingerprint, lease.key);
            return reply(response.map_or_else(Reply::Problem, Reply::Response));
        }
        Err(error) => {
            tracing::warn!(%error, "refused a keyed request: the idempotency store failed");
            lease.release_failed_claim();
            return reply(Reply::Problem(Problem::StoreUnavailable));
        }
    }

    let work = run_handler(inner, request, lease.key, &lease.settings, &mut reply);
    let ended = lease
        .renew_during(AssertUnwindSafe(work).catch_unwind())
        .await;
    let (outcome, deferred) =
        ended.unwrap_or_else(|_| no_answer(lease.key, "the handler panicked"));
    lease.end(outcome).await;
    match deferred {
        Deferred::Reply(response) => reply(response),
        Deferred::RestOfStream(stream, rest) => drop(stream.send(Message::Rest(rest))),
    }
}

fn answer_repeat(
    record: Record,
    fingerprint: &Fingerprint,
    key: Key,
) -> Result<Response<Body>, Problem> {
    match record.state {
        _ if !fingerprint.matches(record.fingerprint) => Err(Problem::KeyReused),
        State::Running => Err(Problem::StillRunning),
        State::Unknown => {
            tracing::warn!("refused a repeat: the outcome of the first request is unknown");
            Err(Problem::OutcomeUnknown(key))
        }
        State::Answered(answer) => answer.replay().ok_or_else(|| {
            tracing::error!("a stored answer is damaged, or in a newer format");
            Problem::StoreUnavailable
        }),
    }
}

/// Runs the handler and reads its answer. Only the head of a stream goes to `reply` from here.
async fn run_handler<S, B>(
    mut inner: S,
    request: Request<Body>,
    key: Key,
    settings: &Settings,
    mut reply: impl FnMut(Reply<S::Error>),
) -> (Outcome, Deferred<S::Error>)
where
    S: Service<Request<Body>, Response = Response<B>>,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let deadline = clock::after(Instant::now(), settings.handler_timeout);
    let not_run = |reply| (Outcome::DidNotAct, Deferred::Reply(reply));
    match timeout_at(deadline, poll_fn(|cx| inner.poll_ready(cx))).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => return not_run(Reply::Error(error)),
        Err(_) => return not_run(Reply::Problem(Problem::Overloaded)),
    }
    let response = match timeout_at(deadline, inner.call(request)).await {
        Ok(Ok(response)) => response.map(Body::new),
        Ok(Err(error)) => {
            let outcome = unknown("the service failed");
            return (outcome, Deferred::Reply(Reply::Error(error)));
        }
        Err(_) => return no_answer(key, "the handler did not end within `handler_timeout`"),
    };

    let deferred = |response| Deferred::Reply(Reply::Response(response));
    if response.extensions().get::<DidNotAct>().is_some() {
        return (Outcome::DidNotAct, deferred(response));
    }
    if response.status().is_informational() {
        return (unknown("the connection was upgraded"), deferred(response));
    }
    let (head, mut body) = response.into_parts();
    let recording = match Recording::start(&head, &body, settings, deadline).await {
        Ok(recording) => recording,
        Err(why) => {
            return (
                unknown(why.reason()),
                deferred(Response::from_parts(head, body)),
            );
        }
    };

    if body.is_end_stream() || body.size_hint().exact().is_some() {
        return match recording.read(body).await {
            Ok((recorded, body)) => (recorded.into(), deferred(Response::from_parts(head, body))),
            Err(why) => no_answer(key, why.reason()),
        };
    }

    let (stream, relayed) = relay::channel();
    reply(Reply::Response(Response::from_parts(head, relayed)));
    let recorded = recording.relay(&mut body, &stream).await;
    let (outcome, rest) = match recorded {
        Ok(recorded) => (recorded.into(), Ok(Body::empty())),
        Err(why) => (
            unknown(why.reason()),
            match why {
                RecordError::Broken(error) => Err(error),
                // Only the recording ends. The caller reads the rest for itself.
                _ => Ok(body),
            },
        ),
    };
    (outcome, Deferred::RestOfStream(stream, rest))
}

/// The handler may have acted, and there is nothing to give even the first caller.
fn no_answer<E>(key: Key, reason: &'static str) -> (Outcome, Deferred<E>) {
    let reply = Reply::Problem(Problem::OutcomeUnknown(key));
    (unknown(reason), Deferred::Reply(reply))
}

fn unknown(reason: &'static str) -> Outcome {
    tracing::warn!(
        reason,
        "repeats of a keyed request will be told that its outcome is unknown"
    );
    Outcome::Acted {
        state: State::Unknown,
        _reservation: None,
    }
}
