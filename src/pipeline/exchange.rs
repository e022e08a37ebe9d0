//! Readies and calls the inner service, under the call's one timer.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use http::{Request, Response};

use tokio::time::{Instant, timeout_at};
use tower_service::Service;
use tracing::Span;

use super::call::Call;
use super::limits::AttemptClock;
use super::request::Outbound;
use super::timer::Timer;
use crate::body::{Progress, ResponseBody, Upload};
use crate::error::{BoxError, Error, Fault, Phase};
use crate::{clock, grpc};

/// A service that the layers can wrap. It need not be `'static`.
pub(crate) trait Inner<B>: Clone + Send {
    type Body: http_body::Body<Error: Into<BoxError>> + Send + 'static;
    type Error: Into<BoxError>;
    type Future: Future<Output = Result<Response<Self::Body>, Self::Error>> + Send;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>>;
    fn call(&mut self, request: Request<B>) -> Self::Future;
}

impl<S, B, R> Inner<B> for S
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send,
    R: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    type Body = R;
    type Error = S::Error;
    type Future = S::Future;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Service::poll_ready(self, cx).map_err(Into::into)
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> S::Future {
        Service::call(self, request)
    }
}

#[inline]
pub(super) async fn become_ready<B, S: Inner<B>>(
    service: &mut S,
    call: &mut Call<'_>,
) -> Result<(), Error> {
    if call.deadline.is_some_and(|deadline| deadline <= call.now) {
        return Err(Error::new(Fault::Expired));
    }
    match poll_fn(|cx| Poll::Ready(service.poll_ready(cx))).await {
        Poll::Ready(ready) => ready.map_err(|error| Error::wrapping(Fault::NotReady, error)),
        Poll::Pending => Box::pin(wait_until_ready(service, call)).await,
    }
}

async fn wait_until_ready<B, S: Inner<B>>(
    service: &mut S,
    call: &mut Call<'_>,
) -> Result<(), Error> {
    // If the wait is abandoned, this instance goes with it, and so does its claim on a permit.
    let fresh = service.clone();
    let mut waiting = std::mem::replace(service, fresh);
    let limit = clock::after(
        call.now,
        call.limits.attempt.get().unwrap_or(clock::FOREVER),
    );
    let limit = call.deadline.map_or(limit, |deadline| deadline.min(limit));
    let ready = timeout_at(limit, poll_fn(|cx| waiting.poll_ready(cx))).await;
    call.now = Instant::now();
    match ready {
        _ if call.deadline.is_some_and(|deadline| deadline <= call.now) => {
            Err(Error::new(Fault::Expired))
        }
        Err(_) => Err(Error::new(Fault::timed_out(Phase::Ready))),
        Ok(Err(error)) => Err(Error::wrapping(Fault::NotReady, error)),
        Ok(Ok(())) => {
            *service = waiting;
            Ok(())
        }
    }
}

/// Sends the request on a ready service and waits for the response head.
#[inline]
pub(super) async fn exchange<B, S: Inner<B>>(
    service: &mut S,
    call: &Call<'_>,
    request: &mut Outbound<B>,
    span: &Span,
) -> Result<Box<Response<ResponseBody<S::Body>>>, Error> {
    let bytes_in_memory = request.body().len_in_memory();
    let clock = AttemptClock {
        limits: &call.limits,
        call_started: call.started,
        deadline: call.deadline,
        sent: call.now,
        bytes_in_memory: bytes_in_memory.unwrap_or(0),
    };
    let mut upload = None;
    let mut future = pin!({
        let _entered = span.enter();
        if let Some(deadline) = call.deadline.filter(|_| call.asked.grpc) {
            let timeout = grpc::encode_timeout(deadline - call.now);
            request.head_mut().headers.insert(&grpc::TIMEOUT, timeout);
        }
        service.call(request.send(&mut upload))
    });
    let mut timer = Timer::new(call.timers);
    poll_fn(|cx| {
        let _entered = span.enter();
        let error = match future.as_mut().poll(cx) {
            Poll::Ready(Ok(response))
                if call.asked.grpc
                    && grpc::echoes_the_deadline(response.headers(), call.deadline) =>
            {
                Error::new(clock.past_deadline(Instant::now(), false))
            }
            Poll::Ready(Ok(response)) => {
                let (idle, upload) = (call.limits.idle.get(), upload.take());
                let wrap =
                    |body| ResponseBody::new(body, call.asked.grpc, idle, call.deadline, upload);
                let mut response = Box::write(Box::new_uninit(), response.map(wrap));
                if call.asked.grpc && grpc::owes_status(&response) {
                    response.body_mut().owe_status();
                }
                timer.hand_on();
                return Poll::Ready(Ok(response));
            }
            Poll::Ready(Err(error)) => Error::from(error.into()),
            Poll::Pending => Error::new(ready!(poll_expired(
                &clock,
                upload.as_ref(),
                &mut timer,
                cx
            ))),
        };
        Poll::Ready(Err(refine(error, &clock, upload.as_ref(), bytes_in_memory)))
    })
    .await
}

/// Arms the timer only once the inner future is pending.
#[inline(always)]
fn poll_expired(
    clock: &AttemptClock<'_>,
    upload: Option<&Upload>,
    timer: &mut Timer<'_>,
    cx: &mut Context<'_>,
) -> Poll<Fault> {
    loop {
        let now = match timer.poll(cx) {
            None => clock.sent,
            Some(Poll::Pending) => return Poll::Pending,
            Some(Poll::Ready(())) => Instant::now(),
        };
        match clock.check(now, upload.map(Upload::progress)) {
            Err(fault) => return Poll::Ready(fault),
            Ok(None) => return Poll::Pending,
            Ok(Some(next)) => timer.arm(now, next),
        }
    }
}

/// Corrects the reading of an error with what we know about the attempt.
#[cold]
fn refine(
    mut error: Error,
    clock: &AttemptClock<'_>,
    upload: Option<&Upload>,
    bytes_in_memory: Option<u64>,
) -> Error {
    let now = Instant::now();
    match error.fault() {
        _ if matches!(upload.map(Upload::progress), Some(Progress::Failed)) => {
            error.with_fault(Fault::UploadFailed)
        }
        // The client below keeps its own timer for `grpc-timeout`, and the server resets the stream.
        Fault::Interrupted
        | Fault::TimedOut {
            phase: Phase::Attempt,
            ..
        } if grpc::is_due(clock.deadline) => error.with_fault(clock.past_deadline(now, false)),
        // Its headers may have left, and with no body they are the whole request.
        Fault::Cancelled if bytes_in_memory == Some(0) => {
            error.report_mut().processed = true;
            error
        }
        _ => error,
    }
}
