//! The life of a keyed request, in a task of its own so that a disconnect cannot cut it short.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body::Body as _;
use tokio::sync::{mpsc, oneshot};
use tower_service::Service;

use super::lease::{Lease, Outcome};
use super::problem::Problem;
use super::recording::{self, Piece, Recording};
use super::{Answer, Record, State, Store};
use crate::body::Body;
use crate::error::BoxError;
use crate::policy::DidNotAct;

pub(super) type Reply<E> = Result<Response<Body>, E>;

/// What the first caller is still owed once the store has been told. Holding it back until then
/// means that a caller who has the whole answer finds it stored.
enum Owed<E> {
    Reply(Reply<E>),
    EndOfStream(mpsc::UnboundedSender<Piece>, Recording),
}

pub(super) async fn run<S, B, T: Store>(
    inner: S,
    request: Request<Body>,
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
            let response = repeat(record, &lease).unwrap_or_else(Problem::into_response);
            return reply(Ok(response));
        }
        Err(error) => {
            tracing::warn!(%error, "refused a keyed request: the idempotency store failed");
            lease.withdraw();
            return reply(Ok(Problem::StoreUnavailable.into_response()));
        }
    }

    let work = AssertUnwindSafe(first(inner, request, &lease, &mut reply)).catch_unwind();
    let (outcome, owed) = lease.hold_during(work).await.unwrap_or_else(|_| {
        let problem = Problem::OutcomeUnknown(lease.key).into_response();
        (unknown("the handler panicked"), Owed::Reply(Ok(problem)))
    });
    lease.end(outcome).await;
    match owed {
        Owed::Reply(response) => reply(response),
        Owed::EndOfStream(stream, end) => drop(stream.send(Piece::End(end))),
    }
}

fn repeat<T: Store>(record: Record, lease: &Lease<T>) -> Result<Response<Body>, Problem> {
    match record.state {
        _ if record.fingerprint != *lease.claim.fingerprint() => Err(Problem::KeyReused),
        State::Running => Err(Problem::StillRunning),
        State::Unknown => {
            tracing::warn!("refused a repeat: the outcome of the first request is unknown");
            Err(Problem::OutcomeUnknown(lease.key))
        }
        State::Answered(answer) => answer.replay().ok_or_else(|| {
            tracing::error!("a stored answer is damaged, or in a newer format");
            Problem::StoreUnavailable
        }),
    }
}

/// Runs the handler and reads its answer. Only the head of a stream goes to `reply` from here.
async fn first<S, B, T>(
    mut inner: S,
    request: Request<Body>,
    lease: &Lease<T>,
    mut reply: impl FnMut(Reply<S::Error>),
) -> (Outcome, Owed<S::Error>)
where
    S: Service<Request<Body>, Response = Response<B>>,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    if let Err(error) = poll_fn(|cx| inner.poll_ready(cx)).await {
        return (Outcome::DidNotAct, Owed::Reply(Err(error)));
    }
    let response = match inner.call(request).await {
        Ok(response) => response.map(Body::new),
        Err(error) => return (unknown("the service failed"), Owed::Reply(Err(error))),
    };

    let limit = lease.settings.max_response_body;
    if response.extensions().get::<DidNotAct>().is_some() {
        return (Outcome::DidNotAct, Owed::Reply(Ok(response)));
    }
    if response.status().is_informational() {
        return (
            unknown("the connection was upgraded"),
            Owed::Reply(Ok(response)),
        );
    }
    if response.body().size_hint().lower() > limit as u64 {
        return (unknown(TOO_LARGE), Owed::Reply(Ok(response)));
    }

    let (head, body) = response.into_parts();
    if body.is_end_stream() || body.size_hint().exact().is_some() {
        let recording = recording::record(body, limit, drop).await;
        let outcome = outcome_of(&head, &recording);
        let response = match recording {
            Recording::Complete(content) => Response::from_parts(head, content.into_body()),
            _ => Problem::OutcomeUnknown(lease.key).into_response(),
        };
        return (outcome, Owed::Reply(Ok(response)));
    }

    let (stream, relayed) = recording::relay();
    reply(Ok(Response::from_parts(head.clone(), relayed)));
    let pass_on = |frame| drop(stream.send(Piece::Frame(frame)));
    let recording = recording::record(body, limit, pass_on).await;
    (
        outcome_of(&head, &recording),
        Owed::EndOfStream(stream, recording),
    )
}

const TOO_LARGE: &str = "the response body is larger than `max_response_body`";

fn outcome_of(head: &http::response::Parts, recording: &Recording) -> Outcome {
    match recording {
        Recording::Complete(content) => Outcome::Acted(State::Answered(Answer::encode(
            head.status,
            &head.headers,
            content,
        ))),
        Recording::TooLarge(_) => unknown(TOO_LARGE),
        Recording::Broken(_) => unknown("the response body failed"),
    }
}

fn unknown(reason: &'static str) -> Outcome {
    tracing::warn!(
        reason,
        "repeats of a keyed request will be told that its outcome is unknown"
    );
    Outcome::Acted(State::Unknown)
}
