//! Calls the inner service, under the call's one timer.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use http::Response;
use tokio::task::coop::has_budget_remaining;
use tokio::time::Instant;
use tracing::Span;

use super::call::Call;
use super::inner::Inner;
use super::limits::AttemptClock;
use super::request::Outbound;
use super::timer::Timer;
use crate::body::{Progress, ResponseBody, Upload};
use crate::error::{Error, Fault, Phase};
use crate::grpc;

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
    let mut overdue = false;
    poll_fn(|cx| {
        loop {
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
                    let wrap = |body| {
                        ResponseBody::new(body, call.asked.grpc, idle, call.deadline, upload)
                    };
                    let mut response = Box::write(Box::new_uninit(), response.map(wrap));
                    if call.asked.grpc && grpc::owes_status(&response) {
                        response.body_mut().owe_status();
                    }
                    timer.hand_on();
                    return Poll::Ready(Ok(response));
                }
                Poll::Ready(Err(error)) => Error::from(error.into()),
                Poll::Pending => {
                    let fault = ready!(poll_expired(&clock, upload.as_ref(), &mut timer, cx));
                    // A separate layer below has the same deadline and knows more about the call, such
                    // as its attempts and its key. So the inner future gets one more look.
                    if !std::mem::replace(&mut overdue, true) {
                        timer.fall_behind();
                        if has_budget_remaining() {
                            continue;
                        }
                        cx.waker().wake_by_ref();
                        return Poll::Pending;
                    }
                    Error::new(fault)
                }
            };
            return Poll::Ready(Err(refine(error, &clock, upload.as_ref(), bytes_in_memory)));
        }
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
            Some(Poll::Ready(time)) => time,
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
